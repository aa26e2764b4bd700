#include "kernels/detection.h"
#include "formats/onnx/ops/common.h"
#include "formats/onnx/ops/tables.h"
#include "kernels/convert.h"
#include "kernels/elementwise.h"
#include "kernels/shape_inference.h"
#include "kernels/tensor_manipulation.h"

namespace tensorblame::onnx {
namespace {

void run_non_max_suppression(OperatorContext& context) {
  SuppressionOptions options;
  if (context.has_input(2)) options.max_boxes_per_class = to_int(context.input(2));
  if (context.has_input(3)) options.iou_threshold = to_float(context.input(3));
  if (context.has_input(4)) options.score_threshold = to_float(context.input(4));
  const Tensor& boxes = get_float_input(context, 0);
  context.set_output(non_max_suppression(
      context.get_bool_attribute("center_point_box") ? to_corner_boxes(boxes) : boxes, context.input(1), options));
}

void run_roi_align(OperatorContext& context, bool half_pixel) {
  const RoiAlignOptions options{
      .height = read_int_attribute(context, "output_height", 1),
      .width = read_int_attribute(context, "output_width", 1),
      .sample_count = read_int_attribute(context, "sampling_ratio", 0),
      .min_region_size = half_pixel ? 0.0 : 1.0,
      .use_max_pooling = read_enum_attribute<bool>(context, "mode", {{"avg", false}, {"max", true}})};
  const Tensor regions =
      get_float_input(context, 1) * read_float_attribute(context, "spatial_scale", 1) - (half_pixel ? 0.5 : 0);
  context.set_output(pool_regions(get_float_input(context, 0), regions, context.input(2), options));
}

void roi_align_10(OperatorContext& context) { run_roi_align(context, false); }

void roi_align_16(OperatorContext& context) {
  run_roi_align(context, read_enum_attribute<bool>(context, "coordinate_transformation_mode",
                                                   {{"half_pixel", true}, {"output_half_pixel", false}}));
}

void max_roi_pool(OperatorContext& context) {
  const auto pooled_shape = context.get_attribute<Shape>("pooled_shape");
  validate_window_attribute("pooled_shape", pooled_shape, 2, 1);
  const Tensor& regions = get_float_input(context, 1);
  require_shape(regions, {regions.size(0), 5}, "the regions");
  const Tensor scaled_regions =
      round_to(regions.slice(1, 1, 4) * read_float_attribute(context, "spatial_scale", 1), DType::f32);
  const Tensor corners = apply(UnaryOp::truncate, scaled_regions + apply(UnaryOp::sign, scaled_regions) * 0.5);
  context.set_output(
      max_pool_regions(get_float_input(context, 0), corners, select(regions, 1, 0), pooled_shape[0], pooled_shape[1]));
}

constexpr OperatorDefinition kDetectionOperators[] = {
    {1, {"MaxRoiPool", max_roi_pool}},
    {10, {"NonMaxSuppression", run_non_max_suppression, kDiscontinuous}},
    {10, {"RoiAlign", roi_align_10}},
    {16, {"RoiAlign", roi_align_16}},
};

}  // namespace

std::span<const OperatorDefinition> get_detection_operators() { return kDetectionOperators; }

}  // namespace tensorblame::onnx
