#include <algorithm>

#include "formats/onnx/ops/common.h"
#include "formats/onnx/ops/tables.h"
#include "kernels/convert.h"
#include "kernels/elementwise.h"
#include "kernels/indexing.h"
#include "kernels/norms.h"
#include "kernels/reduce.h"
#include "kernels/resize.h"
#include "kernels/shape_inference.h"
#include "kernels/tensor_manipulation.h"
#include "kernels/window.h"

namespace tensorblame::onnx {
namespace {

AutoPad read_auto_pad(OperatorContext& context) {
  return read_enum_attribute<AutoPad>(context, "auto_pad",
                                      {{"NOTSET", AutoPad::explicit_pads},
                                       {"", AutoPad::explicit_pads},
                                       {"VALID", AutoPad::valid},
                                       {"SAME_UPPER", AutoPad::same_upper},
                                       {"SAME_LOWER", AutoPad::same_lower}});
}

// Returns the window geometry without the output sizes.
Window read_window_attributes(OperatorContext& context, const Shape& kernel, size_t spatial_rank) {
  validate_window_attribute("the kernel's shape", kernel, spatial_rank, 1);
  const Shape strides = read_window_attribute(context, "strides", spatial_rank, 1);
  const Shape dilations = read_window_attribute(context, "dilations", spatial_rank, 1);
  const Shape pads = read_window_attribute(context, "pads", 2 * spatial_rank, 0);
  Window window;
  for (size_t axis = 0; axis < spatial_rank; ++axis) {
    window.push_back({kernel[axis], strides[axis], dilations[axis], pads[axis], pads[axis + spatial_rank]});
  }
  return window;
}

Window make_sliding_window(OperatorContext& context, const Shape& input_sizes, const Shape& kernel, AutoPad mode,
                           bool ceil_mode = false) {
  Window window = read_window_attributes(context, kernel, input_sizes.size());
  for (size_t axis = 0; axis < input_sizes.size(); ++axis)
    infer_output_size(window[axis], input_sizes[axis], mode, ceil_mode);
  return window;
}

Window make_pooling_window(OperatorContext& context, const Tensor& x) {
  const auto kernel = context.get_attribute<Shape>("kernel_shape");
  AutoPad mode = read_auto_pad(context);
  // The specification's sizes for VALID are the same in ceil mode, but its shape inference rounds up.
  if (mode == AutoPad::valid && context.precision().spec_variant > 0) mode = AutoPad::explicit_pads;
  const Shape input_sizes = get_spatial_shape(x);
  Window window = make_sliding_window(context, input_sizes, kernel, mode, context.get_bool_attribute("ceil_mode"));
  // If strides leave trailing inputs unused, the specification's SAME formula gives negative padding. Variant 0 uses
  // zero.
  if ((mode == AutoPad::same_upper || mode == AutoPad::same_lower) && context.precision().spec_variant > 0) {
    for (size_t axis = 0; axis < window.size(); ++axis) {
      const int64_t total_padding = get_input_extent(window[axis], window[axis].output_size) - input_sizes[axis];
      if (total_padding < 0) window[axis].pad_begin = (total_padding + (mode == AutoPad::same_lower ? 1 : 0)) / 2;
    }
  }
  return window;
}

Shape read_kernel_shape(OperatorContext& context, const Tensor& weight) {
  auto kernel = context.get_attribute<Shape>("kernel_shape", get_spatial_shape(weight));
  if (kernel != get_spatial_shape(weight)) {
    fail("kernel_shape is {}, but the weight has the shape {}", to_string(kernel), to_string(weight.shape()));
  }
  return kernel;
}

void conv(OperatorContext& context) {
  context.set_output(
      compute_convolution(context, get_float_input(context, 0), context.input(1), context.optional_input(2)));
}

void fused_conv(OperatorContext& context) {
  context.set_output(apply_convolution_epilogue(
      context, compute_convolution(context, get_float_input(context, 0), context.input(1), context.optional_input(2))));
}

// The weight of NhwcConv has its input channels last, but that of NhwcFusedConv has the layout of Conv.
template <int64_t weight_channel_axis>
void run_channels_last_conv(OperatorContext& context) {
  const Tensor y = compute_convolution(context, move_axis(get_float_input(context, 0), -1, 1),
                                       move_axis(context.input(1), weight_channel_axis, 1), context.optional_input(2));
  context.set_output(apply_convolution_epilogue(context, move_axis(y, 1, -1)));
}

void conv_transpose(OperatorContext& context) {
  const Tensor& x = get_float_input(context, 0);
  const Shape input_sizes = get_spatial_shape(x);
  const AutoPad mode = read_auto_pad(context);
  Window window = read_window_attributes(context, read_kernel_shape(context, context.input(1)), input_sizes.size());
  const Shape output_padding = read_window_attribute(context, "output_padding", input_sizes.size(), 0);
  auto output_shape = context.get_attribute<Shape>("output_shape", {});
  // Some exporters include the batch and channel dimensions in `output_shape`.
  if (std::ssize(output_shape) == x.rank()) output_shape.erase(output_shape.begin(), output_shape.begin() + 2);
  if (!output_shape.empty()) validate_window_attribute("output_shape", output_shape, input_sizes.size(), 0);
  for (size_t index = 0; index < input_sizes.size(); ++index) {
    WindowAxis& axis = window[index];
    const int64_t unpadded_size = get_input_extent(axis, input_sizes[index]) + output_padding[index];
    if (mode == AutoPad::valid) axis.pad_begin = axis.pad_end = 0;
    axis.output_size = unpadded_size - axis.pad_begin - axis.pad_end;
    if (!output_shape.empty() || mode == AutoPad::same_upper || mode == AutoPad::same_lower) {
      axis.output_size = output_shape.empty() ? input_sizes[index] * axis.stride : output_shape[index];
      distribute_padding(axis, unpadded_size - axis.output_size, mode);
      // Variant 0 appends the outputs that no input contributes to. The specification's formula may also prepend such
      // outputs.
      if (const int64_t excess_output_count = axis.output_size - unpadded_size;
          excess_output_count > 0 && context.precision().spec_variant > 0) {
        axis.pad_begin = -(excess_output_count + context.precision().spec_variant % 2) / 2;
      }
    }
    if (axis.output_size < 0)
      fail("the padding of spatial axis {} exceeds its unpadded output size {}", index, unpadded_size);
  }
  const int64_t group_count = read_int_attribute(context, "group", 1);
  context.set_output(convolve_transposed(x, context.input(1), context.optional_input(2), window, group_count,
                                         context.select_accumulator(x.type())));
}

// Returns the sampling position of each tap of each output, as a grid of shape [groups, taps * outputs, 1..., axes].
// `offsets` has shape [groups, taps, axes, outputs].
Tensor make_deformed_grid(const Window& window, const Shape& input_sizes, const Tensor& offsets) {
  const auto spatial_rank = static_cast<int>(window.size());
  Shape sizes;
  for (const WindowAxis& axis : window) sizes.push_back(axis.size);
  for (const WindowAxis& axis : window) sizes.push_back(axis.output_size);
  std::vector<Tensor> coordinates;
  for (int index = spatial_rank - 1; index >= 0; --index) {
    const WindowAxis& axis = window[index];
    const Tensor tap_offsets =
        align_to_axis(iota(axis.size) * static_cast<double>(axis.dilation), index, 2 * spatial_rank);
    const Tensor starts = align_to_axis(iota(axis.output_size) * static_cast<double>(axis.stride), spatial_rank + index,
                                        2 * spatial_rank);
    const Tensor base_positions =
        flatten((tap_offsets + starts - static_cast<double>(axis.pad_begin)).broadcast_to(sizes), spatial_rank);
    coordinates.push_back(
        ((select(offsets, 2, index) + base_positions) * 2 + 1) / static_cast<double>(input_sizes[index]) - 1);
  }
  Shape shape(spatial_rank + 2, 1);
  shape[0] = offsets.size(0);
  shape[1] = get_element_count(sizes);
  shape.back() = spatial_rank;
  return reshape(stack(coordinates, -1), shape);
}

void deformable_conv(OperatorContext& context) {
  const Tensor& x = get_float_input(context, 0);
  const Tensor& weight = context.input(1);
  const Shape input_sizes = get_spatial_shape(x);
  const Window window =
      make_sliding_window(context, input_sizes, read_kernel_shape(context, weight), AutoPad::explicit_pads);
  const int64_t group_count = read_int_attribute(context, "group", 1);
  const int64_t offset_group_count = read_int_attribute(context, "offset_group", 1);
  const int64_t batch_size = x.size(0);
  const int64_t tap_count = count_elements_in_axes(weight, 2, weight.rank());
  const int64_t output_count =
      count_elements_in_axes(context.input(2), std::min(2, context.input(2).rank()), context.input(2).rank());
  const auto make_output_shape = [&](int64_t channels) {
    Shape shape{batch_size, channels};
    for (const WindowAxis& axis : window) shape.push_back(axis.output_size);
    return shape;
  };
  Shape grouped_shape = x.shape();
  grouped_shape[1] = divide_evenly(x.size(1), offset_group_count);
  grouped_shape[0] = get_element_count(Shape{batch_size, offset_group_count});
  require_shape(context.input(2),
                make_output_shape(get_element_count(Shape{offset_group_count, tap_count, std::ssize(input_sizes)})),
                "the offsets");
  const Tensor grid = make_deformed_grid(
      window, input_sizes,
      reshape(context.input(2), {grouped_shape[0], tap_count, std::ssize(input_sizes), output_count}));
  Tensor columns =
      reshape(grid_sample(reshape(x, grouped_shape), grid, Interpolation::linear, BorderMode::zeros, false),
              {grouped_shape[0], grouped_shape[1], tap_count, output_count});
  if (context.has_input(4)) {
    require_shape(context.input(4), make_output_shape(offset_group_count * tap_count), "the mask");
    columns = columns * reshape(context.input(4), {grouped_shape[0], 1, tap_count, output_count});
  }
  const int64_t inner_size = divide_evenly(x.size(1), group_count) * tap_count;
  const Tensor filters = reshape(weight, {group_count, divide_evenly(weight.size(0), group_count), inner_size});
  const Tensor y = reshape(matmul(filters, reshape(columns, {batch_size, group_count, inner_size, output_count}),
                                  context.select_accumulator(x.type())),
                           make_output_shape(weight.size(0)));
  context.set_output(context.has_input(3) ? y + align_to_axis(context.input(3), 1, y.rank()).broadcast_to(y.shape())
                                          : y);
}

void run_max_pool(OperatorContext& context) {
  const Tensor& x = context.input(0);
  const bool column_major = context.get_bool_attribute("storage_order");
  Tensor max_indices;
  context.set_output(max_pool(x, make_pooling_window(context, x), context.is_output_used(1) ? &max_indices : nullptr));
  if (!max_indices) return;
  Shape sizes = get_spatial_shape(x);
  const int64_t plane_size = get_element_count(sizes);
  if (column_major) {
    Shape order = make_axis_range(0, std::ssize(sizes));
    std::ranges::reverse(order);
    std::ranges::reverse(sizes);
    max_indices = gather(reshape(reshape(iota(plane_size), sizes).permute(order), {plane_size}), max_indices, 0);
  }
  const Tensor plane_indices = reshape(iota(x.size(0) * x.size(1)), {x.size(0), x.size(1)});
  context.set_output(1, align_to_axis(plane_indices, 0, x.rank()) * static_cast<double>(plane_size) + max_indices);
}

void run_channels_last_max_pool(OperatorContext& context) {
  context.set_output(move_axis(compute_max_pool(context, move_axis(context.input(0), -1, 1)), 1, -1));
}

void run_max_unpool(OperatorContext& context) {
  const Tensor& x = context.input(0);
  const Window window =
      read_window_attributes(context, context.get_attribute<Shape>("kernel_shape"), get_spatial_shape(x).size());
  Shape shape = x.shape();
  for (size_t index = 0; index < window.size(); ++index) {
    const WindowAxis& axis = window[index];
    shape[index + 2] = get_input_extent(axis, shape[index + 2]) - axis.pad_begin - axis.pad_end;
  }
  if (context.has_input(2) && to_ints(context.input(2)) != shape) {
    // ONNX's tests index into the inferred shape; ONNX Runtime and PyTorch index into output_shape.
    fail<Unsupported>("an output_shape other than {} is not supported", to_string(shape));
  }
  require_shape(context.input(1), x.shape(), "the indices");
  const Tensor zeros = full({get_element_count(shape)}, 0, x.type());
  context.set_output(reshape(scatter_elements(zeros, reshape(context.input(1), {x.count()}), reshape(x, {x.count()}), 0,
                                              ScatterReduction::replace),
                             shape));
}

void run_average_pool(OperatorContext& context) {
  context.set_output(compute_average_pool(context, get_float_input(context, 0)));
}

void run_lp_pool(OperatorContext& context) {
  const auto p = static_cast<double>(read_int_attribute(context, "p", 2));
  const Tensor powers = apply(BinaryOp::power, apply(UnaryOp::abs, get_float_input(context, 0)), Tensor::scalar(p));
  context.set_output(
      apply(BinaryOp::power, sum_pool(powers, make_pooling_window(context, powers)), Tensor::scalar(1 / p)));
}

template <Reduction reduction>
void run_global_pool(OperatorContext& context) {
  context.set_output(reduce(reduction, get_float_input(context, 0), make_axis_range(2, context.input(0).rank())));
}

void run_global_lp_pool(OperatorContext& context) {
  const Tensor& x = get_float_input(context, 0);
  context.set_output(p_norm(x, static_cast<double>(read_int_attribute(context, "p", 2)), make_axis_range(2, x.rank())));
}

// Implements Col2Im as a transposed convolution with one input channel per block element.
void run_col2im(OperatorContext& context) {
  const Tensor& x = context.input(0);
  require_rank(x, 3, "the input");
  const Shape image_shape = to_ints(context.input(1));
  const Shape block_shape = to_ints(context.input(2));
  validate_window_attribute("the image's shape", image_shape, block_shape.size(), 0);
  Window window = make_sliding_window(context, image_shape, block_shape, AutoPad::explicit_pads);
  const int64_t block_element_count = get_element_count(block_shape);
  const int64_t channels = divide_evenly(x.size(1), block_element_count);
  Shape columns_shape{x.size(0) * channels, block_element_count};
  Shape weight_shape{block_element_count, 1};
  Shape shape{x.size(0), channels};
  for (size_t axis = 0; axis < image_shape.size(); ++axis) {
    columns_shape.push_back(std::exchange(window[axis].output_size, image_shape[axis]));
    weight_shape.push_back(block_shape[axis]);
    shape.push_back(image_shape[axis]);
  }
  const Tensor weight =
      reshape(cast(one_hot(iota(block_element_count), block_element_count, 1), DType::f64), weight_shape);
  const Tensor sums =
      convolve_transposed(reshape(cast(x, DType::f64), columns_shape), weight, {}, window, 1, Accumulator::f64);
  context.set_output(cast(reshape(sums, shape), x.type()));
}

constexpr OperatorDefinition kWindowOperators[] = {
    {1, {"Conv", conv, kContraction}},
    {1, {"ConvTranspose", conv_transpose, kContraction | kHasSpecVariants}},
    {19, {"DeformConv", deformable_conv, kContraction}},
    {1, {"MaxPool", run_max_pool, kHasSpecVariants}},
    {9, {"MaxUnpool", run_max_unpool}},
    {1, {"AveragePool", run_average_pool, kReduction | kHasSpecVariants}},
    {2, {"LpPool", run_lp_pool, kHasSpecVariants}},
    {1, {"GlobalMaxPool", run_global_pool<Reduction::maximum>}},
    {1, {"GlobalAveragePool", run_global_pool<Reduction::mean>, kReduction}},
    {2, {"GlobalLpPool", run_global_lp_pool, kReduction}},
    {18, {"Col2Im", run_col2im}},
    {1, {"FusedConv", fused_conv, kContraction}, kMicrosoft},
    {1, {"NhwcConv", run_channels_last_conv<-1>, kContraction}, kMicrosoft},
    {1, {"NhwcFusedConv", run_channels_last_conv<1>, kContraction}, kMicrosoft},
    {1, {"NhwcMaxPool", run_channels_last_max_pool, kHasSpecVariants}, kMicrosoft},
};

}  // namespace

Tensor compute_convolution(OperatorContext& context, const Tensor& x, const Tensor& weight, const Tensor& bias) {
  const AutoPad mode = read_auto_pad(context);
  const Window window = make_sliding_window(context, get_spatial_shape(x), read_kernel_shape(context, weight), mode);
  return convolve(x, weight, bias, window, read_int_attribute(context, "group", 1),
                  context.select_accumulator(x.type()));
}

Tensor compute_average_pool(OperatorContext& context, const Tensor& x) {
  const Window window = make_pooling_window(context, x);
  return average_pool(x, window, context.get_bool_attribute("count_include_pad"));
}

Tensor compute_max_pool(OperatorContext& context, const Tensor& x) {
  context.ignore_attribute("storage_order", "it applies only to the indices");
  return max_pool(x, make_pooling_window(context, x));
}

Tensor apply_convolution_epilogue(OperatorContext& context, Tensor y) {
  if (context.has_input(3)) y = y + context.input(3);
  const auto name = context.get_attribute<std::string>("activation", "");
  if (name.empty()) return y;
  const NamedActivation& activation = get_activation(name);
  const auto parameters = context.get_attribute<std::vector<double>>("activation_params", {});
  return activation.function(y, parameters.empty() ? activation.alpha : parameters[0],
                             parameters.size() < 2 ? activation.beta : parameters[1]);
}

std::span<const OperatorDefinition> get_window_operators() { return kWindowOperators; }

}  // namespace tensorblame::onnx
