#include <cmath>

#include "formats/coreml/ops/common.h"
#include "formats/coreml/ops/tables.h"
#include "kernels/convert.h"
#include "kernels/elementwise.h"
#include "kernels/resize.h"
#include "kernels/shape_inference.h"
#include "kernels/tensor_manipulation.h"
#include "kernels/window.h"

namespace tensorblame::coreml {
namespace {

AutoPad read_pad_type(OperatorContext& context) {
  return read_enum_attribute<AutoPad>(context, "pad_type",
                                      {{"valid", AutoPad::valid},
                                       {"custom", AutoPad::explicit_pads},
                                       {"same", AutoPad::same_upper},
                                       {"same_lower", AutoPad::same_lower}});
}

// Returns the window geometry without the output sizes.
Window read_window_attributes(OperatorContext& context, const Shape& kernel, AutoPad mode) {
  const size_t spatial_rank = get_spatial_shape(context.input(0)).size();
  validate_window_attribute("the kernel's shape", kernel, spatial_rank, 1);
  const Shape strides = read_window_attribute(context, "strides", spatial_rank, 1);
  const Shape dilations = read_window_attribute(context, "dilations", spatial_rank, 1);
  context.ignore_attribute("pad", "it applies only to custom padding");
  const Shape pads = mode == AutoPad::explicit_pads ? read_window_attribute(context, "pad", 2 * spatial_rank, 0)
                                                    : Shape(2 * spatial_rank);
  Window window;
  for (size_t axis = 0; axis < spatial_rank; ++axis) {
    window.push_back({kernel[axis], strides[axis], dilations[axis], pads[2 * axis], pads[2 * axis + 1]});
  }
  return window;
}

Window make_sliding_window(OperatorContext& context, const Shape& kernel, bool ceil_mode) {
  const AutoPad mode = read_pad_type(context);
  Window window = read_window_attributes(context, kernel, mode);
  int64_t axis_index = 2;
  for (WindowAxis& axis : window) {
    infer_output_size(axis, context.input(0).size(axis_index++), mode == AutoPad::valid ? AutoPad::explicit_pads : mode,
                      ceil_mode);
  }
  return window;
}

void run_convolution(OperatorContext& context, const Tensor& weight) {
  const Tensor& x = get_float_input(context, 0);
  const Window window = make_sliding_window(context, get_spatial_shape(weight), false);
  const int64_t groups = read_int_attribute(context, "groups", 1);
  context.set_output(
      convolve(x, weight, context.optional_input(2), window, groups, context.select_accumulator(x.type())));
}

void conv(OperatorContext& context) { run_convolution(context, context.input(1)); }

// The weight's scale and bias are per tensor or per output channel.
void conv_quantised(OperatorContext& context) {
  read_enum_attribute<bool>(context, "quantization_type", {{"linear", true}});
  context.ignore_attribute("nbits", "each quantised value occupies one byte, regardless of nbits");
  if (context.has_input(2)) fail<Unsupported>("a bias is not supported: MIL does not say how its levels are scaled");
  const Tensor& quantised_weight = context.input(1);
  const auto get_channel_parameter = [&](int input_index) {
    return align_to_axis(reshape(context.input(input_index), {context.input(input_index).count()}), 0,
                         quantised_weight.rank());
  };
  run_convolution(context,
                  context.round_intermediate(quantised_weight * get_channel_parameter(3) + get_channel_parameter(4)));
}

void conv_transpose(OperatorContext& context) {
  const Tensor& x = get_float_input(context, 0);
  const AutoPad mode = read_pad_type(context);
  const bool is_same_padding = mode == AutoPad::same_upper || mode == AutoPad::same_lower;
  Window window = read_window_attributes(context, get_spatial_shape(context.input(1)), mode);
  const std::optional<Shape> output_shape = context.find_attribute<Shape>("output_shape");
  if (output_shape) validate_window_attribute("output_shape", *output_shape, x.rank(), 0);
  for (int axis_index = 2; axis_index < x.rank(); ++axis_index) {
    WindowAxis& axis = window[axis_index - 2];
    const int64_t unpadded_size = get_input_extent(axis, x.size(axis_index));
    axis.output_size =
        is_same_padding ? x.size(axis_index) * axis.stride : unpadded_size - axis.pad_begin - axis.pad_end;
    if (output_shape) axis.output_size = (*output_shape)[axis_index];
    if (is_same_padding) distribute_padding(axis, unpadded_size - axis.output_size, mode);
    if (axis.output_size < 0)
      fail("the padding of axis {} exceeds its unpadded output size {}", axis_index, unpadded_size);
  }
  const int64_t groups = read_int_attribute(context, "groups", 1);
  context.set_output(convolve_transposed(x, context.input(1), context.optional_input(2), window, groups,
                                         context.select_accumulator(x.type())));
}

Window make_pooling_window(OperatorContext& context) {
  const auto kernel = context.get_attribute<Shape>("kernel_sizes");
  return make_sliding_window(context, kernel, context.get_bool_attribute("ceil_mode"));
}

void run_max_pool(OperatorContext& context) {
  context.set_output(max_pool(get_float_input(context, 0), make_pooling_window(context)));
}

void run_avg_pool(OperatorContext& context) {
  const Window window = make_pooling_window(context);
  context.set_output(
      average_pool(get_float_input(context, 0), window, !context.get_bool_attribute("exclude_padding_from_average")));
}

void run_l2_pool(OperatorContext& context) {
  const Tensor& x = get_float_input(context, 0);
  context.set_output(apply(UnaryOp::sqrt, sum_pool(x * x, make_pooling_window(context))));
}

// Returns the last two axes, scaled by the factors in inputs 1 and 2.
std::vector<ResizedAxis> compute_scaled_axes(const OperatorContext& context) {
  const Tensor& x = context.input(0);
  require_min_rank(x, 3, "the input");
  std::vector<ResizedAxis> axes;
  for (const int input_index : {1, 2}) {
    const int axis = x.rank() - 3 + input_index;
    const double factor = context.has_input(input_index) ? to_float(context.input(input_index)) : 1;
    // The product is a float32, so 10 * 0.7 is 7, although the stored factor is less than 0.7.
    const double output_size = std::floor(round_to(static_cast<double>(x.size(axis)) * factor, DType::f32));
    if (!(output_size >= 1 && output_size <= kMaxElements))
      fail("an axis of size {} cannot be scaled by {}", x.size(axis), factor);
    axes.push_back({.axis = axis, .output_size = static_cast<int64_t>(output_size)});
  }
  return axes;
}

std::vector<ResizedAxis> make_trailing_resized_axes(const Tensor& x, const Shape& sizes) {
  validate_window_attribute("the new sizes", sizes, sizes.size(), 1);
  std::vector<ResizedAxis> axes;
  int64_t axis = -std::ssize(sizes);
  for (const int64_t size : sizes) axes.push_back({.axis = normalise_axis(axis++, x.rank()), .output_size = size});
  return axes;
}

std::vector<ResizedAxis> read_target_axes(OperatorContext& context) {
  return make_trailing_resized_axes(context.input(0), {read_int_attribute(context, "target_size_height", 1),
                                                       read_int_attribute(context, "target_size_width", 1)});
}

void run_nearest_resize(OperatorContext& context, const std::vector<ResizedAxis>& axes, Alignment alignment) {
  context.set_output(resize(context.input(0), axes, {.alignment = alignment, .nearest = NearestMode::floor}));
}

void run_linear_resize(OperatorContext& context, const std::vector<ResizedAxis>& axes, Alignment alignment) {
  context.set_output(
      resize(get_float_input(context, 0), axes, {.interpolation = Interpolation::linear, .alignment = alignment}));
}

void upsample_nearest(OperatorContext& context) {
  run_nearest_resize(context, compute_scaled_axes(context), Alignment::asymmetric);
}

void upsample_bilinear(OperatorContext& context) {
  const bool align_corners = context.get_bool_attribute("align_corners", true);
  const bool half_pixel_centres = context.get_bool_attribute("half_pixel_centers", !align_corners);
  if (align_corners && half_pixel_centres) fail<Unsupported>("align_corners with half_pixel_centers is not supported");
  const Alignment unaligned_mode = half_pixel_centres ? Alignment::half_pixel : Alignment::asymmetric;
  run_linear_resize(context, compute_scaled_axes(context), align_corners ? Alignment::corners : unaligned_mode);
}

// Resizes input 0 linearly, at the positions that the attribute "sampling_mode" selects.
void run_sampled_resize(OperatorContext& context, std::vector<ResizedAxis> axes) {
  struct SamplingMode {
    Alignment alignment;
    double margin = 0;  // cropped from each end of an axis, in output elements
  };
  // ALIGN_CORNERS is a crop of the full axis: it aligns the corners, and samples a single output at the centre.
  const auto mode = read_enum_attribute<SamplingMode>(context, "sampling_mode",
                                                      {{"DEFAULT", {Alignment::asymmetric}},
                                                       {"STRICT_ALIGN_CORNERS", {Alignment::corners}},
                                                       {"ALIGN_CORNERS", {Alignment::crop}},
                                                       {"OFFSET_CORNERS", {Alignment::crop, 0.5}},
                                                       {"UNALIGN_CORNERS", {Alignment::half_pixel}}});
  for (ResizedAxis& axis : axes) {
    axis.crop_start = mode.margin / static_cast<double>(axis.output_size);
    axis.crop_end = 1 - axis.crop_start;
  }
  run_linear_resize(context, axes, mode.alignment);
}

void resize_bilinear(OperatorContext& context) { run_sampled_resize(context, read_target_axes(context)); }

// Selects the input element under the centre of each output element: coremltools converts TensorFlow's
// ResizeNearestNeighbor with half_pixel_centers to this operator.
void resize_nearest(OperatorContext& context) {
  run_nearest_resize(context, read_target_axes(context), Alignment::pixel_centre);
}

void resize_to_shape(OperatorContext& context) {
  const Tensor& x = context.input(0);
  const Tensor& shape = context.input(1);
  const auto resized_axis_count = context.get_attribute<int64_t>("resized_dims");
  validate_window_attribute("resized_dims", {resized_axis_count}, 1, 1);
  Shape sizes = to_ints(shape.slice(0, shape.size(0) - resized_axis_count, resized_axis_count));
  for (int64_t axis = -resized_axis_count; axis < 0; ++axis) {
    if (sizes.end()[axis] == 0) sizes.end()[axis] = x.size(axis);
  }
  const std::vector<ResizedAxis> axes = make_trailing_resized_axes(x, sizes);
  if (read_enum_attribute<bool>(context, "interpolation_mode", {{"LINEAR", true}, {"NEAREST_NEIGHBOR", false}}))
    return run_sampled_resize(context, axes);
  // MIL does not define how the positions of the other sampling modes are rounded.
  run_nearest_resize(context, axes,
                     read_enum_attribute<Alignment>(
                         context, "sampling_mode",
                         {{"DEFAULT", Alignment::pixel_centre}, {"UNALIGN_CORNERS", Alignment::pixel_centre}}));
}

// Samples input 0 at `grid`, whose coordinates range from -1 to 1.
void run_grid_sample(OperatorContext& context, const Tensor& grid, bool align_corners) {
  const Tensor& x = get_float_input(context, 0);
  const auto interpolation = read_enum_attribute<Interpolation>(
      context, "sampling_mode", {{"bilinear", Interpolation::linear}, {"nearest", Interpolation::nearest}});
  const auto border =
      read_enum_attribute<BorderMode>(context, "padding_mode",
                                      {{"constant", BorderMode::zeros},
                                       {"border", BorderMode::edge},
                                       {align_corners ? "reflection" : "symmetric", BorderMode::reflect}});
  const double padding_value = read_float_attribute(context, "padding_value", 0);
  if (padding_value == 0 || border != BorderMode::zeros)
    return context.set_output(grid_sample(x, grid, interpolation, border, align_corners));
  context.set_output(grid_sample(x - padding_value, grid, interpolation, border, align_corners) + padding_value);
}

void resample(OperatorContext& context) {
  enum class CoordinateUnit : uint8_t { half_image, image, pixel };
  const auto unit = read_enum_attribute<CoordinateUnit>(context, "coordinates_mode",
                                                        {{"normalized_minus_one_to_one", CoordinateUnit::half_image},
                                                         {"normalized_zero_to_one", CoordinateUnit::image},
                                                         {"unnormalized", CoordinateUnit::pixel}});
  const bool align_corners = context.get_bool_attribute("align_corners");
  const Tensor grid = cast(context.input(1), DType::f64);
  if (unit != CoordinateUnit::pixel)
    return run_grid_sample(context, unit == CoordinateUnit::image ? grid * 2 - 1 : grid, align_corners);
  // Pixel coordinates start at the centre of the first pixel, regardless of `align_corners`.
  const Tensor sizes = cast(make_int_vector(Shape{context.input(0).size(-1), context.input(0).size(-2)}), DType::f64);
  const bool reflects_at_pixel_centres = context.get_attribute<std::string>("padding_mode") == "reflection";
  run_grid_sample(context,
                  (reflects_at_pixel_centres ? grid * 2 / clamp(sizes - 1, 1, HUGE_VAL) : (grid * 2 + 1) / sizes) - 1,
                  reflects_at_pixel_centres);
}

void run_affine(OperatorContext& context) {
  read_enum_attribute<bool>(context, "coordinates_mode", {{"normalized_minus_one_to_one", true}});
  const bool align_corners = context.get_bool_attribute("align_corners");
  const Shape sizes{context.get_attribute<int64_t>("output_height"), context.get_attribute<int64_t>("output_width")};
  validate_window_attribute("the new sizes", sizes, 2, 1);
  const Tensor matrices = reshape(context.input(1), {context.input(1).size(0), 2, 3});
  run_grid_sample(context, affine_grid(matrices.broadcast_to({context.input(0).size(0), 2, 3}), sizes, align_corners),
                  align_corners);
}

constexpr OperatorDefinition kWindowOperators[] = {
    {15, {"conv", conv, kContraction}, "x weight bias"},
    {15, {"conv_quantized", conv_quantised, kContraction}, "x weight bias quant_scale quant_bias"},
    {15, {"conv_transpose", conv_transpose, kContraction}, "x weight bias"},
    {15, {"max_pool", run_max_pool}, "x"},
    {15, {"avg_pool", run_avg_pool, kReduction}, "x"},
    {15, {"l2_pool", run_l2_pool}, "x"},
    {15, {"upsample_nearest_neighbor", upsample_nearest, kDataMovement}, "x scale_factor_height scale_factor_width"},
    {15, {"upsample_bilinear", upsample_bilinear}, "x scale_factor_height scale_factor_width"},
    {15, {"resize_nearest_neighbor", resize_nearest, kDataMovement}, "x"},
    {15, {"resize_bilinear", resize_bilinear}, "x"},
    {17, {"resize", resize_to_shape}, "x shape"},
    {15, {"resample", resample}, "x coordinates"},
    {15, {"affine", run_affine}, "x transform_matrix"},
};

}  // namespace

std::span<const OperatorDefinition> get_window_operators() { return kWindowOperators; }

}  // namespace tensorblame::coreml
