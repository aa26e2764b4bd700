#include <cmath>

#include "kernels/convert.h"
#include "kernels/elementwise.h"
#include "kernels/window.h"
#include "kernels/window_iterator.h"

namespace tensorblame {
namespace {

// Initialises `result` to `identity`, then calls `visit(tap, channel input, offset of the block's first output)`.
template <class Visitor>
void run_pooling(const Tensor& x, const WindowIterator& window_iterator, const Tensor& result, double identity,
                 Visitor visit) {
  const Tensor input = as_floats(x);
  const auto get_output_offset = [&](int64_t plane, Range outputs) {
    return plane * window_iterator.output_count() + outputs.first;
  };
  window_iterator.for_each_tap(
      x.size(0) * x.size(1),
      [&](int64_t plane, Range outputs) {
        widen_tile(ElementBuffer(&identity), {.columns = outputs.count, .column_stride = 0},
                   result.mutable_data<double>() + get_output_offset(plane, outputs), 0);
      },
      [&](int64_t plane, Range outputs, int64_t /*index*/, const simd::Tap& tap) {
        visit(tap, input.data<double>() + plane * window_iterator.input_count(), get_output_offset(plane, outputs));
      });
}

void accumulate_tap_maximum_with_positions(const simd::Tap& tap, const double* input, double* max_values,
                                           int64_t* positions) {
  for (const simd::Tap::Run& run : tap.runs) {
    for (int64_t i = 0; i < run.length; ++i) {
      const int64_t input_index = run.input + i * tap.stride;
      const int64_t output_index = run.output + i;
      if (positions[output_index] < 0 || input[input_index] > max_values[output_index] ||
          (std::isnan(input[input_index]) && !std::isnan(max_values[output_index]))) {
        max_values[output_index] = input[input_index];
        positions[output_index] = input_index;
      }
    }
  }
}

// Returns, for each output, the number of taps inside the input (including its padding if `count_padding`).
Tensor count_valid_taps(const Tensor& x, const Window& window, bool count_padding) {
  Tensor counts = Tensor::scalar(1);
  for (size_t i = 0; i < window.size(); ++i) {
    const WindowAxis& axis = window[i];
    Shape shape(window.size() - i, 1);
    shape[0] = axis.output_size;
    const Tensor axis_counts = Tensor::allocate(DType::f64, shape);
    const int64_t size = x.shape()[i + 2] + (count_padding ? axis.pad_begin + axis.pad_end : 0);
    for (int64_t output = 0; output < axis.output_size; ++output) {
      const int64_t start = output * axis.stride - (count_padding ? 0 : axis.pad_begin);
      axis_counts.mutable_data<double>()[output] =
          static_cast<double>(get_in_bounds_range(start, axis.dilation, axis.size, size).count);
    }
    counts = counts * axis_counts;
  }
  return counts;
}

Tensor match_storage_type(const Tensor& x, const Tensor& result) {
  return is_integer_tensor(x) ? as_ints(result) : result;
}

}  // namespace

Tensor max_pool(const Tensor& x, const Window& window, Tensor* positions) {
  const WindowIterator window_iterator(window, x.shape());
  const Tensor result = allocate_as<double>(x.type(), window_iterator.get_output_shape(x.size(0), x.size(1)));
  if (positions != nullptr) *positions = as_ints(Tensor::scalar(-1, DType::i64).broadcast_to(result.shape()));
  const double lowest = is_integer_tensor(x) ? get_dtype_info(x.type()).lowest : -INFINITY;
  run_pooling(x, window_iterator, result, lowest,
              [&](const simd::Tap& tap, const double* input, int64_t output_offset) {
                if (positions == nullptr)
                  return simd::accumulate_tap_maximum(tap, input, result.mutable_data<double>() + output_offset);
                accumulate_tap_maximum_with_positions(tap, input, result.mutable_data<double>() + output_offset,
                                                      positions->mutable_data<int64_t>() + output_offset);
              });
  return match_storage_type(x, result);
}

Tensor sum_pool(const Tensor& x, const Window& window) {
  const WindowIterator window_iterator(window, x.shape());
  const Tensor result = allocate_as<double>(x.type(), window_iterator.get_output_shape(x.size(0), x.size(1)));
  run_pooling(x, window_iterator, result, 0, [&](const simd::Tap& tap, const double* input, int64_t output_offset) {
    simd::add_tap(tap, input, result.mutable_data<double>() + output_offset);
  });
  return match_storage_type(x, result);
}

Tensor average_pool(const Tensor& x, const Window& window, bool count_padding) {
  Tensor sums = sum_pool(x, window);
  if (sums.count() == 0) return sums;
  return match_storage_type(x, (sums / count_valid_taps(x, window, count_padding)).with_type(x.type()));
}

}  // namespace tensorblame
