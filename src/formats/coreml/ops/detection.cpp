// Non-maximum suppression and crop-and-resize operators.
#include "kernels/detection.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "formats/coreml/ops/common.h"
#include "formats/coreml/ops/tables.h"
#include "kernels/convert.h"
#include "kernels/elementwise.h"
#include "kernels/indexing.h"
#include "kernels/ordering.h"
#include "kernels/reduce.h"
#include "kernels/resize.h"
#include "kernels/shape_inference.h"
#include "kernels/tensor_manipulation.h"

namespace tensorblame::coreml {
namespace {

// Returns the indices of one image's retained boxes, by descending score. `scores` has shape [boxes, classes], and a
// box is ranked by its maximum score.
Shape select_retained_boxes(const Tensor& boxes, const Tensor& scores, bool is_per_class,
                            const SuppressionOptions& options) {
  if (scores.count() == 0 || options.max_boxes_per_class == 0) return {};
  const Tensor max_scores = select(reduce(Reduction::maximum, scores, Shape{1}), 1, 0);
  Tensor class_scores = unsqueeze(max_scores, 0);
  if (is_per_class) {
    const Tensor is_top_class = one_hot(select(find_extremum_index(scores, 1, true), 1, 0), scores.size(1), 0);
    class_scores = where(is_top_class, class_scores, Tensor::scalar(-HUGE_VAL));
  }
  const Tensor selected_rows =
      non_max_suppression(unsqueeze(to_corner_boxes(boxes), 0), unsqueeze(class_scores, 0), options);
  // Core ML returns the highest-scoring box even if its score is below the threshold.
  if (selected_rows.count() == 0) return to_ints(find_extremum_index(max_scores, 0, true));
  const Tensor retained_indices = select(selected_rows, 1, 2);
  return to_ints(gather(retained_indices,
                        find_top_k_indices(gather(max_scores, retained_indices, 0), 0,
                                           std::min(retained_indices.count(), options.max_boxes_per_class), true),
                        0));
}

// From iOS 17, boxes are indexed by the last axis, and there is no score threshold.
template <bool boxes_last>
void run_non_maximum_suppression(OperatorContext& context) {
  const auto to_box_major = [](const Tensor& x) {
    require_rank(x, 3, "each input");
    return boxes_last ? x.swap_axes(1, 2) : x;
  };
  const Tensor boxes = to_box_major(get_float_input(context, 0));
  const Tensor scores = to_box_major(get_float_input(context, 1));
  require_shape(boxes, {scores.size(0), scores.size(1), 4}, "the boxes");
  const SuppressionOptions options{
      .max_boxes_per_class = context.get_attribute<int64_t>("max_boxes"),
      .iou_threshold = context.get_attribute<double>("iou_threshold"),
      .score_threshold =
          boxes_last ? -HUGE_VAL : std::nextafter(context.get_attribute<double>("score_threshold"), -HUGE_VAL)};
  const bool is_per_class = context.get_bool_attribute("per_class_suppression");
  const int64_t image_count = scores.size(0);
  const Tensor retained_boxes = copy_tensor(full({image_count, options.max_boxes_per_class, 4}, 0, boxes.type()));
  const Tensor retained_scores =
      copy_tensor(full({image_count, options.max_boxes_per_class, scores.size(2)}, 0, scores.type()));
  const Tensor indices = copy_tensor(full({image_count, options.max_boxes_per_class}, -1, DType::i32));
  Shape counts;
  for (int64_t image = 0; image < image_count; ++image) {
    const auto select_image = [&](const Tensor& x) { return select(x, 0, image); };
    const Tensor retained_indices =
        make_int_vector(select_retained_boxes(select_image(boxes), select_image(scores), is_per_class, options));
    copy_into(select_image(retained_boxes).slice(0, 0, retained_indices.count()),
              gather(select_image(boxes), retained_indices, 0));
    copy_into(select_image(retained_scores).slice(0, 0, retained_indices.count()),
              gather(select_image(scores), retained_indices, 0));
    copy_into(select_image(indices).slice(0, 0, retained_indices.count()), retained_indices);
    counts.push_back(retained_indices.count());
  }
  context.set_output(0, to_box_major(retained_boxes));
  context.set_output(1, to_box_major(retained_scores));
  context.set_output(2, indices);
  if (!boxes_last) context.set_output(3, make_int_vector(counts).with_type(DType::i32));
}

// Returns [boxes, 4]: top, left, bottom and right, normalised so that 0 is the first pixel and 1 is the last.
Tensor compute_normalised_box_edges(OperatorContext& context, const Tensor& input_boxes) {
  struct BoxFormat {
    bool is_centred;
    bool width_first;
  };
  const auto box_format = read_enum_attribute<BoxFormat>(context, "box_coordinate_mode",
                                                         {{"CORNERS_HEIGHT_FIRST", {false, false}},
                                                          {"CORNERS_WIDTH_FIRST", {false, true}},
                                                          {"CENTER_SIZE_HEIGHT_FIRST", {true, false}},
                                                          {"CENTER_SIZE_WIDTH_FIRST", {true, true}}});
  Tensor boxes = cast(input_boxes, DType::f64) * read_float_attribute(context, "spatial_scale", 1);
  if (box_format.width_first) boxes = gather(boxes, make_int_vector(Shape{1, 0, 3, 2}), 1);
  if (box_format.is_centred) boxes = to_corner_boxes(boxes);
  if (context.get_bool_attribute("normalized_coordinates")) return boxes;
  const int64_t height = std::max<int64_t>(context.input(0).size(2) - 1, 1);
  const int64_t width = std::max<int64_t>(context.input(0).size(3) - 1, 1);
  return boxes / make_int_vector(Shape{height, width, height, width});
}

// Returns [boxes, channels, height, width]. Box i is cropped from image `image_indices[i]`.
Tensor crop_and_resize(OperatorContext& context, const Tensor& boxes, const Tensor& image_indices) {
  constexpr double kBoundaryTolerance = 1e-12;  // keeps a box that ends on the last pixel in bounds
  const Tensor& x = get_float_input(context, 0);
  require_rank(x, 4, "the input");
  require_shape(boxes, {image_indices.count(), 4}, "the boxes");
  const auto mode = context.get_attribute<std::string>("sampling_mode", "DEFAULT");
  if (mode != "ALIGN_CORNERS" && mode != "STRICT_ALIGN_CORNERS") {
    fail<Unsupported>("the sampling_mode \"{}\" is not supported: MIL does not say where in a box it samples", mode);
  }
  const Shape sizes{read_int_attribute(context, "target_height", 1), read_int_attribute(context, "target_width", 1)};
  validate_window_attribute("the new sizes", sizes, 2, 1);
  const Tensor pad_value = Tensor::scalar(read_float_attribute(context, "pad_value", 0));
  const Tensor edges = compute_normalised_box_edges(context, boxes);
  const Tensor source = as_floats(x);
  Tensor result = allocate_like(source, {image_indices.count(), x.size(1), sizes[0], sizes[1]});
  for (int64_t box = 0; box < image_indices.count(); ++box) {
    const std::vector<double> edge = to_floats(select(edges, 0, box));
    const auto compute_sample_coordinates = [&](int axis) {
      const Tensor steps = sizes[axis] > 1 ? cast(iota(sizes[axis]), DType::f64) / static_cast<double>(sizes[axis] - 1)
                                           : full({1}, mode == "ALIGN_CORNERS" ? 0.5 : 0, DType::f64);
      return align_to_axis((steps * (edge[axis + 2] - edge[axis]) + edge[axis]) * 2 - 1, axis, 2).broadcast_to(sizes);
    };
    const Tensor grid = stack({compute_sample_coordinates(1), compute_sample_coordinates(0)}, -1);
    const Tensor max_abs_coordinate = select(reduce(Reduction::maximum, apply(UnaryOp::abs, grid), Shape{2}), 2, 0);
    const Tensor image = source.slice(0, to_int(select(image_indices, 0, box)), 1);
    const Tensor sampled_pixels = grid_sample(image, unsqueeze(grid, 0), Interpolation::linear, BorderMode::edge, true);
    copy_into(result.slice(0, box, 1),
              where(apply(BinaryOp::less_equal, max_abs_coordinate, Tensor::scalar(1 + kBoundaryTolerance)),
                    sampled_pixels, pad_value));
  }
  return result;
}

void crop_boxes(OperatorContext& context) {
  const Tensor& boxes = context.input(1);
  context.set_output(crop_and_resize(context, boxes, context.has_input(2) ? context.input(2) : iota(boxes.size(0))));
}

// A region has shape [1, 5, 1, 1], starting with its image index, or [1, 4, 1, 1], which applies to every image.
void crop_regions(OperatorContext& context) {
  require_rank(context.input(1), 5, "the regions");
  const Tensor regions = flatten(context.input(1), 1);
  if (regions.size(1) == 5) {
    return context.set_output(unsqueeze(crop_and_resize(context, regions.slice(1, 1, 4), select(regions, 1, 0)), 1));
  }
  const int64_t batch = context.input(0).size(0);
  const Tensor boxes = flatten(unsqueeze(regions, 1).broadcast_to({regions.size(0), batch, regions.size(1)}), 2);
  const Tensor crops = crop_and_resize(context, boxes, tile(iota(batch), Shape{regions.size(0)}));
  context.set_output(reshape(crops, {regions.size(0), batch, crops.size(1), crops.size(2), crops.size(3)}));
}

constexpr OperatorDefinition kDetectionOperators[] = {
    {15, {"non_maximum_suppression", run_non_maximum_suppression<false>, kDiscontinuous}, "boxes scores"},
    {17, {"non_maximum_suppression", run_non_maximum_suppression<true>, kDiscontinuous}, "boxes scores"},
    {15, {"crop_resize", crop_regions}, "x roi"},
    {17, {"crop_resize", crop_boxes}, "x boxes box_indices"},
};

}  // namespace

std::span<const OperatorDefinition> get_detection_operators() { return kDetectionOperators; }

}  // namespace tensorblame::coreml
