#include "kernels/dequantise.h"

#include <algorithm>
#include <cmath>

#include "kernels/convert.h"
#include "kernels/deferred.h"
#include "kernels/elementwise.h"
#include "kernels/indexing.h"
#include "kernels/memory_order.h"
#include "kernels/streaming.h"
#include "kernels/tensor_manipulation.h"
#include "kernels/unrounded_levels.h"
#include "support/fail.h"

namespace tensorblame {

Tensor subtract_zero_point(const Tensor& x, const Tensor& zero_point) {
  if (!zero_point || std::ranges::all_of(to_floats(zero_point), [](double value) { return value == 0; })) {
    return x.with_type(DType::f64);
  }
  return (x - as_floats(zero_point).broadcast_to(x.shape())).with_type(DType::f64);
}

namespace {

DType get_dequantised_type(const Tensor& scale) { return is_float(scale.type()) ? scale.type() : DType::f32; }

Tensor dequantise_elementwise(const Tensor& x, const Tensor& scale, const Tensor& zero_point) {
  return (subtract_zero_point(x, zero_point) * as_floats(scale).broadcast_to(x.shape()))
      .with_type(get_dequantised_type(scale));
}

// Returns the input of the quantiser that computed `x` without rounding and with the same parameters, if there is one.
Tensor find_unquantised_values(const Tensor& x, const Tensor& scale, const Tensor& zero_point) {
  if (scale.count() != 1 || (zero_point && zero_point.count() != 1)) return {};
  const Tensor offset = get_effective_zero_point(x, scale, zero_point);
  const Tensor values = find_quantiser_input(x, to_float(scale), offset ? to_float(offset) : 0);
  return values ? values.with_type(get_dequantised_type(scale)) : values;
}

}  // namespace

bool is_zero_point_omitted(const Tensor& scale, const Tensor& zero_point) {
  // Up to this offset, the absolute error is 2^-29, which is below the float32 roundoff of values of order 1.
  constexpr double kMaxIncludedOffset = 0x1p24;
  return zero_point && !is_float(zero_point.storage()) && zero_point.count() == 1 && scale.count() == 1 &&
         std::abs(to_float(scale) * to_float(zero_point)) > kMaxIncludedOffset;
}

Tensor get_effective_zero_point(const Tensor& levels, const Tensor& scale, const Tensor& zero_point) {
  const bool is_unrounded = !is_float(levels.type()) && is_float(levels.storage());
  return is_unrounded && is_zero_point_omitted(scale, zero_point) ? Tensor() : zero_point;
}

Tensor dequantise(const Tensor& x, const Tensor& scale, const Tensor& zero_point) {
  if (Tensor values = find_unquantised_values(x, scale, zero_point)) return values;
  // Calibration on an infinite mask gives a non-finite scale. The unrounded levels are then the values themselves.
  if (scale.count() == 1 && !std::isfinite(to_float(scale)) && !is_float(x.type()) && is_float(x.storage()))
    return x.with_type(get_dequantised_type(scale));
  if (zero_point && !get_effective_zero_point(x, scale, zero_point)) return dequantise_elementwise(x, scale, {});
  if (scale.count() == 1 && zero_point && zero_point.count() == 1) {
    const double step = to_float(scale);
    return clamp(x, -HUGE_VAL, HUGE_VAL, step, -to_float(zero_point) * step).with_type(get_dequantised_type(scale));
  }
  return dequantise_elementwise(x, scale, zero_point);
}

Tensor dequantise_weight(const Tensor& x, const Tensor& scale, const Tensor& zero_point) {
  if (Tensor values = find_unquantised_values(x, scale, zero_point)) return values;
  if (is_large_and_transposed(x) && scale.rank() == 0 && (!zero_point || zero_point.rank() == 0)) {
    return map_in_memory_order(
        x, [&](const Tensor& permuted_tensor) { return dequantise_weight(permuted_tensor, scale, zero_point); });
  }
  // Computed tensors have 64-bit storage, so only a weight has at most 8 bits per element, or is deferred.
  if (x.rank() == 0 || (get_dtype_info(x.storage()).bits > 8 && !is_unexpanded(x)) || is_streamed(x))
    return dequantise(x, scale, zero_point);
  // A row of a transposed weight has one element in each cache line, so the weight is expanded in its storage order.
  const auto has_at_most_one_axis = [](const Tensor& values) {
    return !values || remove_unit_axes(values.shape()).size() <= 1;
  };
  if (x.rank() == 2 && x.strides()[0] == 1 && x.strides()[1] > 1 && has_at_most_one_axis(scale) &&
      has_at_most_one_axis(zero_point)) {
    const auto transpose_parameter = [](const Tensor& values) {
      if (!values || values.rank() == 0) return values;
      return values.rank() == 1 ? unsqueeze(values, 1) : values.swap_axes(0, 1);
    };
    return dequantise_weight(x.swap_axes(0, 1), transpose_parameter(scale), transpose_parameter(zero_point))
        .swap_axes(0, 1);
  }
  const auto compute_rows = [=](int64_t first, int64_t count) {
    const auto slice_rows = [&](const Tensor& values) {
      if (!values || values.rank() < x.rank() || values.size(0) != x.size(0)) return values;
      return expand_rows(values, first, count);
    };
    // A single row must use the same kernel as the full tensor, even though it has only one scale.
    const auto kernel =
        scale.count() > 1 || (zero_point && zero_point.count() > 1) ? dequantise_elementwise : dequantise;
    return kernel(expand_rows(x, first, count), slice_rows(scale), slice_rows(zero_point));
  };
  return make_deferred_tensor_by_rows(compute_rows, x.size(0), {x, scale, zero_point});
}

Tensor get_parameter_rows(const Tensor& parameters, int64_t block_size, int64_t first, int64_t count) {
  if (!parameters || parameters.size(0) == 1) return parameters;
  if (block_size == 1) return expand_rows(parameters, first, count);
  return gather(parameters, (iota(count) + static_cast<double>(first)) / make_int_vector(Shape{block_size}), 0);
}

Tensor expand_blocks(const Tensor& values, int64_t axis, int64_t block_size, int64_t size) {
  if (block_size < 1 || values.size(axis) != size / block_size + (size % block_size == 0 ? 0 : 1)) {
    fail("axis {} of shape {} must have one entry per block (size={}, block_size={})", axis, to_string(values.shape()),
         size, block_size);
  }
  const Tensor block_indices = iota(size) / make_int_vector(Shape{block_size});
  const bool along_rows = normalise_axis(axis, values.rank()) == 0;
  const auto compute_rows = [=](int64_t first, int64_t count) {
    return along_rows ? gather(values, block_indices.slice(0, first, count), 0)
                      : gather(expand_rows(values, first, count), block_indices, axis);
  };
  return make_deferred_tensor_by_rows(compute_rows, along_rows ? size : values.size(0), {values});
}

}  // namespace tensorblame
