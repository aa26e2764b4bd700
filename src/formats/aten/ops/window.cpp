// Convolution and pooling, and their gradients.
#include "formats/aten/ops/common.h"
#include "kernels/indexing.h"
#include "kernels/ordering.h"
#include "kernels/shape_inference.h"

namespace tensorblame::aten {
namespace {

// Returns the window without its output sizes. An empty "stride" argument selects `default_strides`.
Window parse_window(Args& args, const Shape& kernel, const Shape& default_strides, bool is_padded = true) {
  const size_t axis_count = kernel.size();
  validate_window_attribute("the kernel", kernel, axis_count, 1);
  const Shape strides = args.get_ints("stride").empty() ? default_strides : args.get_ints("stride", axis_count, 1, 1);
  const Shape dilations = args.get_ints("dilation", axis_count, 1, 1);
  const Shape pads = is_padded ? args.get_ints("padding", axis_count, 0, 0) : Shape(axis_count);
  Window window;
  for (size_t axis = 0; axis < axis_count; ++axis)
    window.push_back({kernel[axis], strides[axis], dilations[axis], pads[axis], pads[axis]});
  return window;
}

Window infer_window_outputs(Window window, const Shape& input_sizes, AutoPad mode = AutoPad::explicit_pads,
                            bool ceil_mode = false) {
  for (size_t axis = 0; axis < window.size(); ++axis)
    infer_output_size(window[axis], input_sizes[axis], mode, ceil_mode);
  return window;
}

Window set_window_outputs(Window window, const Shape& output_sizes) {
  if (output_sizes.size() != window.size())
    fail("output sizes {} do not match a window of {} axes", to_string(output_sizes), window.size());
  for (size_t axis = 0; axis < window.size(); ++axis) window[axis].output_size = output_sizes[axis];
  return window;
}

Window get_convolution_window(Args& args, bool is_padded = true) {
  const Shape kernel = get_spatial_shape(args.get_tensor("weight"));
  return parse_window(args, kernel, Shape(kernel.size(), 1), is_padded);
}

Tensor apply_convolution(Args& args, Window window, bool is_transposed, AutoPad mode = AutoPad::explicit_pads) {
  const BatchAxisAdapter batch_adapter(args.get_first_tensor(), std::ssize(window));
  const Tensor x = batch_adapter.add_batch_axis(args.get_first_tensor());
  const Shape input_sizes = get_spatial_shape(x);
  const Shape output_padding = args.get_ints("output_padding", window.size(), 0, 0);
  for (size_t axis = 0; is_transposed && axis < window.size(); ++axis) {
    window[axis].output_size =
        get_input_extent(window[axis], input_sizes[axis]) - 2 * window[axis].pad_begin + output_padding[axis];
  }
  return batch_adapter.remove_batch_axis((is_transposed ? convolve_transposed : convolve)(
      x, args.get_tensor("weight"), args.get_optional_tensor("bias"),
      is_transposed ? window : infer_window_outputs(window, input_sizes, mode), args.get_int("groups"),
      args.context().select_accumulator(x.type())));
}

Results run_convolution(Args& args) {
  return apply_convolution(args, get_convolution_window(args), args.get_bool("transposed"));
}

Results run_conv_transpose(Args& args) { return apply_convolution(args, get_convolution_window(args), true); }

Results run_convolution_auto_pad(Args& args) {
  const auto mode =
      parse_enum_argument<AutoPad>(args, "padding", {{"valid", AutoPad::valid}, {"same", AutoPad::same_upper}});
  return apply_convolution(args, get_convolution_window(args, false), false, mode);
}

// Convolves `x` with `gradient`, with the batch and channel axes exchanged, and the stride and dilation exchanged.
Tensor compute_weight_gradient(const Tensor& x, const Tensor& gradient, Window window, int64_t group_count,
                               Accumulator accumulator) {
  const Shape gradient_sizes = get_spatial_shape(gradient);
  for (size_t axis = 0; axis < window.size(); ++axis) {
    window[axis].output_size = std::exchange(window[axis].size, gradient_sizes[axis]);
    std::swap(window[axis].stride, window[axis].dilation);
  }
  Shape shape = x.shape();
  shape[0] = divide_evenly(x.size(1), group_count);
  shape[1] = group_count * x.size(0);
  const Tensor grouped_input =
      reshape(x, {x.size(0), group_count, shape[0], count_elements_in_axes(x, 2, x.rank())}).swap_axes(0, 2);
  return convolve(reshape(grouped_input, shape), gradient.swap_axes(0, 1), {}, window, group_count, accumulator)
      .swap_axes(0, 1);
}

Results run_convolution_backward(Args& args) {
  args.ignore_argument("bias_sizes", "the channel count is inferred from the gradient");
  args.ignore_argument("output_padding", "the output sizes are inferred from the gradient");
  const Tensor gradient = args.get_first_tensor();
  const Tensor x = args.get_tensor("input");
  const Tensor weight = args.get_tensor("weight");
  require_rank(x, weight.rank(), "the input");
  require_rank(gradient, weight.rank(), "the gradient");
  const Window window = set_window_outputs(get_convolution_window(args), get_spatial_shape(x));
  const int64_t group_count = args.get_int("groups");
  const bool is_transposed = args.get_bool("transposed");
  const Accumulator accumulator = args.context().select_accumulator(x.type());
  std::vector<Tensor> results(3);
  if (is_gradient_requested(args, 0))
    results[0] =
        (is_transposed ? convolve : convolve_transposed)(gradient, weight, {}, window, group_count, accumulator);
  if (is_gradient_requested(args, 1))
    results[1] = compute_weight_gradient(is_transposed ? gradient : x, is_transposed ? x : gradient, window,
                                         group_count, accumulator);
  if (is_gradient_requested(args, 2))
    results[2] = reshape(sum(flatten(gradient.swap_axes(0, 1), 1), {1}), {gradient.size(1)});
  return results;
}

Window get_pool_window(Args& args, const Tensor& x) {
  const Shape kernel = args.get_ints("kernel_size", x.rank() - 2, 1, 0);
  return infer_window_outputs(parse_window(args, kernel, kernel), get_spatial_shape(x), AutoPad::explicit_pads,
                              args.get_bool("ceil_mode"));
}

template <int spatial_rank, bool with_indices>
Results run_max_pool(Args& args) {
  const BatchAxisAdapter batch_adapter(args.get_first_tensor(), spatial_rank);
  const Tensor x = batch_adapter.add_batch_axis(args.get_first_tensor());
  Tensor positions;
  const Tensor result = batch_adapter.remove_batch_axis(
      max_pool(x, get_pool_window(args, x), with_indices && args.is_output_used(1) ? &positions : nullptr));
  return with_indices ? Results{result, batch_adapter.remove_batch_axis(positions)} : Results(result);
}

Results run_max_pool_backward(Args& args) {
  for (const Args::Name name : {"kernel_size", "stride", "padding", "dilation", "ceil_mode"})
    args.ignore_argument(name, "the indices determine the destination of each gradient");
  const auto flatten_spatial_axes = [](const Tensor& x) {
    require_min_rank(x, 3, "a tensor of channels");
    return flatten(x, x.rank() - 2);
  };
  const Tensor x = args.get_tensor("self");
  return reshape(scatter_elements(flatten_spatial_axes(full(x.shape(), 0, x.type())),
                                  flatten_spatial_axes(args.get_tensor("indices")),
                                  flatten_spatial_axes(args.get_first_tensor()), 1, ScatterReduction::add),
                 x.shape());
}

Tensor compute_average_pool(Args& args, const Tensor& x) {
  const bool count_padding = args.get_bool("count_include_pad");
  if (args.has_argument("divisor_override"))
    return sum_pool(x, get_pool_window(args, x)) / args.get_float("divisor_override");
  return average_pool(x, get_pool_window(args, x), count_padding);
}

template <int spatial_rank>
Results run_avg_pool(Args& args) {
  const BatchAxisAdapter batch_adapter(args.get_first_tensor(), spatial_rank);
  return batch_adapter.remove_batch_axis(
      compute_average_pool(args, batch_adapter.add_batch_axis(args.get_first_tensor())));
}

Results run_avg_pool_backward(Args& args) {
  const Tensor x = args.get_tensor("self");
  require_min_rank(x, 3, "the input");
  const Tensor ones = full({1, 1, x.size(-2), x.size(-1)}, 1, x.type());
  const Window window = get_pool_window(args, ones);
  const Tensor scaled_gradient =
      reshape_with_inferred_axis(args.get_first_tensor(), {-1, 1, window[0].output_size, window[1].output_size}) *
      (compute_average_pool(args, ones) / sum_pool(ones, window));
  const Tensor taps = full({1, 1, window[0].size, window[1].size}, 1, x.type());
  return reshape(convolve_transposed(scaled_gradient, taps, {}, set_window_outputs(window, get_spatial_shape(ones)), 1,
                                     Accumulator::f64),
                 x.shape());
}

// Returns the slice of `axis` that the adaptive pooling output at `output_index` covers.
Tensor slice_adaptive_bin(const Tensor& x, int64_t axis, int64_t output_index, int64_t output_size) {
  const int64_t start = output_index * x.size(axis) / output_size;
  return x.slice(axis, start, ((output_index + 1) * x.size(axis) + output_size - 1) / output_size - start);
}

template <class Function>
Tensor concatenate_bins(int64_t axis, int64_t output_size, Function function) {
  std::vector<Tensor> parts;
  parts.reserve(output_size);
  for (int64_t output_index = 0; output_index < output_size; ++output_index) parts.push_back(function(output_index));
  return concatenate(parts, axis);
}

template <int spatial_rank>
Results run_adaptive_avg_pool(Args& args) {
  Tensor x = args.get_first_tensor();
  const Shape sizes = args.get_ints("output_size", spatial_rank, 1, 0);
  for (int64_t axis = -1; axis >= -spatial_rank; --axis) {
    const int64_t output_size = sizes.end()[axis];
    x = concatenate_bins(axis, output_size, [&](int64_t output_index) {
      return mean(slice_adaptive_bin(x, axis, output_index, output_size), {axis});
    });
  }
  return x;
}

template <int spatial_rank>
Results run_adaptive_max_pool(Args& args) {
  Tensor x = args.get_first_tensor();
  require_min_rank(x, spatial_rank + 1, "the input");
  const Shape sizes = args.get_ints("output_size", spatial_rank, 1, 0);
  const Shape spatial_shape(x.shape().end() - spatial_rank, x.shape().end());
  Tensor positions = reshape(iota(get_element_count(spatial_shape)), spatial_shape).broadcast_to(x.shape());
  for (int64_t axis = -1; axis >= -spatial_rank; --axis) {
    const int64_t output_size = sizes.end()[axis];
    const Tensor max_indices = concatenate_bins(axis, output_size, [&](int64_t output_index) {
      const int64_t start = output_index * x.size(axis) / output_size;
      return find_extremum_index(slice_adaptive_bin(x, axis, output_index, output_size), axis, true) +
             static_cast<double>(start);
    });
    x = gather_elements(x, max_indices, axis);
    positions = gather_elements(positions, max_indices, axis);
  }
  return {x, positions};
}

Results run_adaptive_avg_pool_backward(Args& args) {
  Tensor gradient = args.get_first_tensor();
  for (const int64_t axis : {-1, -2}) {
    Shape shape = gradient.shape();
    const int64_t output_size = gradient.size(axis);
    shape.end()[axis] = args.get_tensor("self").size(axis);
    const Tensor input_gradient = copy_tensor(full(shape, 0, gradient.type()));
    for (int64_t output_index = 0; output_index < output_size; ++output_index) {
      const Tensor part = slice_adaptive_bin(input_gradient, axis, output_index, output_size);
      copy_into(part, part + gradient.slice(axis, output_index, 1) / static_cast<double>(part.size(axis)));
    }
    gradient = input_gradient;
  }
  return gradient;
}

Window get_patch_window(Args& args, const Shape& image_size) {
  return infer_window_outputs(parse_window(args, args.get_ints("kernel_size", 2, 1, 0), {1, 1}), image_size);
}

Results run_im2col(Args& args) {
  const BatchAxisAdapter batch_adapter(args.get_first_tensor(), 2);
  Tensor x = batch_adapter.add_batch_axis(args.get_first_tensor());
  const Window window = get_patch_window(args, get_spatial_shape(x));
  const Shape pads{0, 0, window[0].pad_begin, window[1].pad_begin};
  x = pad(x, pads, pads, Padding::constant);
  for (const int axis : {1, 0}) {
    const WindowAxis& window_axis = window[axis];
    const Tensor taps = unsqueeze(iota(window_axis.size), 1) * static_cast<double>(window_axis.dilation);
    x = gather(x, taps + iota(window_axis.output_size) * static_cast<double>(window_axis.stride), axis + 2);
  }
  return batch_adapter.remove_batch_axis(
      reshape_with_inferred_axis(x.swap_axes(3, 4), {x.size(0), -1, window[0].output_size * window[1].output_size}));
}

Results run_col2im(Args& args) {
  const BatchAxisAdapter batch_adapter(args.get_first_tensor(), 1);
  const Tensor columns = batch_adapter.add_batch_axis(args.get_first_tensor());
  const Shape image_size = args.get_ints("output_size", 2, 0, 0);
  const Window window = get_patch_window(args, image_size);
  const int64_t tap_count = window[0].size * window[1].size;
  const int64_t channel_count = divide_evenly(columns.size(1), tap_count);
  const Tensor identity = reshape(cast(one_hot(iota(tap_count), tap_count, 1), columns.type()),
                                  {tap_count, 1, window[0].size, window[1].size});
  const Tensor patches =
      reshape(columns, {columns.size(0) * channel_count, tap_count, window[0].output_size, window[1].output_size});
  return batch_adapter.remove_batch_axis(
      reshape(convolve_transposed(patches, identity, {}, set_window_outputs(window, image_size), 1, Accumulator::f64),
              {columns.size(0), channel_count, image_size[0], image_size[1]}));
}

constexpr OperatorDefinition kWindowOperators[] = {
    {"convolution conv1d conv2d conv3d", run_convolution, kContraction},
    {"conv1d.padding conv2d.padding conv3d.padding", run_convolution_auto_pad, kContraction},
    {"conv_transpose1d conv_transpose2d conv_transpose3d", run_conv_transpose, kContraction},
    {"max_pool1d", run_max_pool<1, false>},
    {"max_pool2d", run_max_pool<2, false>},
    {"max_pool3d", run_max_pool<3, false>},
    {"max_pool1d_with_indices", run_max_pool<1, true>},
    {"max_pool2d_with_indices", run_max_pool<2, true>},
    {"max_pool3d_with_indices", run_max_pool<3, true>},
    {"avg_pool1d", run_avg_pool<1>, kReduction},
    {"avg_pool2d", run_avg_pool<2>, kReduction},
    {"avg_pool3d", run_avg_pool<3>, kReduction},
    {"adaptive_avg_pool1d", run_adaptive_avg_pool<1>, kReduction},
    {"adaptive_avg_pool2d _adaptive_avg_pool2d", run_adaptive_avg_pool<2>, kReduction},
    {"adaptive_avg_pool3d _adaptive_avg_pool3d", run_adaptive_avg_pool<3>, kReduction},
    {"adaptive_max_pool1d", run_adaptive_max_pool<1>},
    {"adaptive_max_pool2d", run_adaptive_max_pool<2>},
    {"im2col", run_im2col, kDataMovement},
    {"col2im", run_col2im, kReduction},
    {"convolution_backward", run_convolution_backward, kContraction},
    {"max_pool2d_with_indices_backward", run_max_pool_backward, kReduction},
    {"avg_pool2d_backward", run_avg_pool_backward, kReduction},
    {"_adaptive_avg_pool2d_backward", run_adaptive_avg_pool_backward, kReduction},
};

}  // namespace

std::span<const OperatorDefinition> get_window_operators() { return kWindowOperators; }

}  // namespace tensorblame::aten
