#include "kernels/shape_inference.h"

#include <algorithm>
#include <cmath>

#include "kernels/convert.h"
#include "kernels/elementwise.h"
#include "kernels/tensor_manipulation.h"
#include "support/fail.h"

namespace tensorblame {
namespace {

// Prevents overflow in the product of two attribute values, or of one value and an axis size.
constexpr int64_t kMaxWindowAttribute = int64_t{1} << 24;

int64_t get_dilated_size(const WindowAxis& axis) { return (axis.size - 1) * axis.dilation + 1; }

}  // namespace

void validate_window_attribute(std::string_view name, const Shape& values, size_t count, int64_t min_value) {
  const auto is_valid = [&](int64_t value) { return value >= min_value && value <= kMaxWindowAttribute; };
  if (values.size() != count || !std::ranges::all_of(values, is_valid)) {
    fail("{} must have {} values in [{}, {}], got {}", name, count, min_value, kMaxWindowAttribute, to_string(values));
  }
}

Shape get_spatial_shape(const Tensor& x) {
  require_min_rank(x, 3, "the [batch, channels, spatial...] tensor");
  return {x.shape().begin() + 2, x.shape().end()};
}

int64_t get_input_extent(const WindowAxis& axis, int64_t window_count) {
  return (window_count - 1) * axis.stride + get_dilated_size(axis);
}

void distribute_padding(WindowAxis& axis, int64_t total_padding, AutoPad mode) {
  total_padding = std::max<int64_t>(total_padding, 0);
  axis.pad_begin = mode == AutoPad::same_upper ? total_padding / 2 : total_padding - total_padding / 2;
  axis.pad_end = total_padding - axis.pad_begin;
}

void infer_output_size(WindowAxis& axis, int64_t input_size, AutoPad mode, bool ceil_mode) {
  if (mode == AutoPad::same_upper || mode == AutoPad::same_lower) {
    axis.output_size = (input_size + axis.stride - 1) / axis.stride;
    distribute_padding(axis, get_input_extent(axis, axis.output_size) - input_size, mode);
    return;
  }
  if (mode == AutoPad::valid) axis.pad_begin = axis.pad_end = 0;
  const bool round_up = ceil_mode && mode == AutoPad::explicit_pads;
  const int64_t residual_extent =
      input_size + axis.pad_begin + axis.pad_end - get_dilated_size(axis) + (round_up ? axis.stride - 1 : 0);
  if (residual_extent < -axis.stride)
    fail("dilated window size {} exceeds input size {} with its padding", get_dilated_size(axis), input_size);
  axis.output_size = (residual_extent + axis.stride) / axis.stride;
  // Ceil mode does not add a window that starts beyond the input.
  if (round_up && axis.output_size > 0 && (axis.output_size - 1) * axis.stride >= input_size + axis.pad_begin)
    --axis.output_size;
}

Tensor reshape_with_inferred_axis(const Tensor& x, Shape shape) {
  if (const auto inferred_size = std::ranges::find(shape, -1); inferred_size != shape.end()) {
    *inferred_size = 1;
    const int64_t known_count = get_element_count(shape);
    *inferred_size = -1;
    if (known_count == 0 || x.count() % known_count != 0)
      fail("{} cannot be reshaped to {}", to_string(x.shape()), to_string(shape));
    *inferred_size = x.count() / known_count;
  }
  return reshape(x, shape);
}

Tensor arange(const Tensor& start, const Tensor& end, const Tensor& step) {
  const double step_count = to_float(end - start) / to_float(step);
  if (to_float(step) == 0 || !(step_count <= kMaxElements)) {
    fail("range (start={}, end={}, step={}) has too many elements", to_float(start), to_float(end), to_float(step));
  }
  return reshape(start, {}) + reshape(step, {}) * iota(static_cast<int64_t>(std::max(std::ceil(step_count), 0.0)));
}

}  // namespace tensorblame
