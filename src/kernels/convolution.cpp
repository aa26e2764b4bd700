#include "kernels/convert.h"
#include "kernels/deferred.h"
#include "kernels/depthwise.h"
#include "kernels/window.h"
#include "kernels/window_iterator.h"
#include "support/fail.h"

namespace tensorblame {
namespace {

// The im2col matrices of the input: one per sample and group, with a row per channel and tap and a column per output.
// They are materialised one panel at a time.
class Im2colPanelSource final : public PanelSource {
 public:
  // Only the `copy_panel` overload that matches `accumulator` may be called.
  Im2colPanelSource(const Tensor& x, const WindowIterator& window_iterator, int64_t group_count,
                    Accumulator accumulator)
      : input_(as_floats(x)), window_iterator_(window_iterator), channels_per_group_(x.size(1) / group_count) {
    if (accumulator != Accumulator::f64) input_ = encode_tensor(input_, DType::f32);
  }

  void copy_panel(int64_t batch, Range rows, Range columns, double* out, int64_t pitch) const override {
    copy_as(batch, rows, columns, out, pitch);
  }
  void copy_panel(int64_t batch, Range rows, Range columns, float* out, int64_t pitch) const override {
    copy_as(batch, rows, columns, out, pitch);
  }

 private:
  template <class T>
  void copy_as(int64_t batch, Range rows, Range columns, T* out, int64_t pitch) const {
    const int64_t tap_count = window_iterator_.tap_count();
    simd::Tap tap;
    for (int64_t first = 0; first < std::min(tap_count, rows.count); ++first) {
      window_iterator_.find_tap((rows.first + first) % tap_count, columns, tap);
      int64_t plane = batch * channels_per_group_ + (rows.first + first) / tap_count;
      for (int64_t row = first; row < rows.count; row += tap_count, ++plane) {
        simd::copy_tap(tap, input_.data<T>() + plane * window_iterator_.input_count(), columns.count,
                       out + row * pitch);
      }
    }
  }

  Tensor input_;
  const WindowIterator& window_iterator_;
  int64_t channels_per_group_;
};

void validate_convolution_shapes(const Tensor& x, const Tensor& weight, const Window& window, int64_t group_count,
                                 bool is_transposed) {
  bool is_valid = weight.rank() == x.rank() && std::ssize(window) + 2 == x.rank() && group_count > 0 &&
                  x.size(1) % group_count == 0 && weight.size(0) % group_count == 0 &&
                  (is_transposed ? weight.size(0) == x.size(1) : weight.size(1) == x.size(1) / group_count);
  for (size_t axis = 0; is_valid && axis < window.size(); ++axis)
    is_valid = window[axis].size == weight.shape()[axis + 2];
  if (!is_valid) {
    fail("weight shape {} is incompatible with input shape {}, the window size and groups={}",
         to_string(weight.shape()), to_string(x.shape()), group_count);
  }
}

bool is_pointwise(const Tensor& x, const Window& window) {
  for (size_t i = 0; i < window.size(); ++i) {
    const WindowAxis& axis = window[i];
    if (axis.size != 1 || axis.stride != 1 || axis.pad_begin != 0 || axis.output_size != x.shape()[i + 2]) return false;
  }
  return true;
}

Tensor convolve_as_matmul(const Tensor& x, const Tensor& weight, const Tensor& bias,
                          const WindowIterator& window_iterator, int64_t group_count, bool pointwise,
                          Accumulator accumulator) {
  const int64_t batch = x.size(0);
  const int64_t rows = weight.size(0) / group_count;
  const int64_t depth = weight.size(1) * window_iterator.tap_count();
  const Tensor lhs = reshape(weight, {group_count, rows, depth}).broadcast_to({batch, group_count, rows, depth});
  const Tensor addend = bias ? reshape(bias, {group_count, rows, 1})
                                   .broadcast_to({batch, group_count, rows, window_iterator.output_count()})
                             : Tensor();
  if (!pointwise)
    return run_gemm(lhs, Im2colPanelSource(x, window_iterator, group_count, accumulator),
                    window_iterator.output_count(), addend, accumulator);
  const Tensor rhs = reshape(x, {batch, group_count, depth, window_iterator.output_count()});
  return run_gemm(lhs, TensorPanelSource(rhs), window_iterator.output_count(), addend, accumulator);
}

// Adds `terms`, which is [batch, groups, channels, taps, inputs], into the same channels of `result`, which is
// [batch, groups, channels, outputs] and a view.
void accumulate_col2im(const Tensor& terms, const WindowIterator& reverse_iterator, const Tensor& result) {
  const StridedLayout layout(result);
  auto* array = reinterpret_cast<double*>(result.buffer()->data());
  const int64_t plane_size = reverse_iterator.tap_count() * reverse_iterator.output_count();
  parallel_for(terms.count() / plane_size, kGrainSize / plane_size, [&](int64_t begin, int64_t end) {
    simd::Tap tap;
    for (int64_t index = 0; index < reverse_iterator.tap_count(); ++index) {
      reverse_iterator.find_tap(index, {0, reverse_iterator.output_count()}, tap);
      for (int64_t plane = begin; plane < end; ++plane) {
        const double* source = terms.data<double>() + plane * plane_size + index * reverse_iterator.output_count();
        double* destination = array + layout.get_offset(plane * reverse_iterator.input_count());
        for (const simd::Tap::Run& run : tap.runs) {
          for (int64_t i = 0; i < run.length; ++i) destination[run.input + i * tap.stride] += source[run.output + i];
        }
      }
    }
  });
}

// Products of the 8-bit and 16-bit integers that convolutions accept are exact in float64.
Accumulator select_accumulator(const Tensor& x, Accumulator requested_accumulator) {
  return is_integer_tensor(x) ? Accumulator::f64 : requested_accumulator;
}

Tensor convert_to_output_type(const Tensor& result, const Tensor& x, const Tensor& weight) {
  return (is_integer_tensor(x) && is_integer_tensor(weight) ? as_ints(result) : result).with_type(x.type());
}

}  // namespace

Tensor convolve(const Tensor& x, const Tensor& weight, const Tensor& bias, const Window& window, int64_t group_count,
                Accumulator accumulator) {
  const WindowIterator window_iterator(window, x.shape());
  validate_convolution_shapes(x, weight, window, group_count, false);
  if (group_count == 1 && is_expandable_by_panels(weight, 0)) {
    const Tensor biases = bias ? reshape(bias, {weight.size(0)}) : bias;
    return compute_by_panels(
        weight, 0, x.size(0) * window_iterator.output_count(), 1, [&](const Tensor& panel, int64_t first) {
          return convolve(x, panel, biases ? biases.slice(0, first, panel.size(0)) : biases, window, 1, accumulator);
        });
  }
  Tensor result;
  if (group_count > 1 && weight.size(1) == 1 && accumulator < Accumulator::f16)
    result = convolve_depthwise(x, weight, bias, window);
  if (!result)
    result = convolve_as_matmul(x, weight, bias, window_iterator, group_count, is_pointwise(x, window),
                                select_accumulator(x, accumulator));
  return convert_to_output_type(result.view_as(window_iterator.get_output_shape(x.size(0), weight.size(0))), x, weight);
}

Tensor convolve_transposed(const Tensor& x, const Tensor& weight, const Tensor& bias, const Window& window,
                           int64_t group_count, Accumulator accumulator) {
  const WindowIterator window_iterator(window, x.shape());
  validate_convolution_shapes(x, weight, window, group_count, true);
  const int64_t batch = x.size(0);
  const int64_t depth = x.size(1) / group_count;
  const int64_t channels = weight.size(1);  // per group
  const Tensor result = Tensor::allocate(DType::f64, {batch, group_count, channels, window_iterator.output_count()});
  copy_into(result, bias ? reshape(bias, {group_count, channels, 1}) : Tensor::scalar(0));
  const Shape shape = window_iterator.get_output_shape(batch, group_count * channels);
  if (result.count() == 0 || x.count() == 0) return convert_to_output_type(result.view_as(shape), x, weight);

  // A transposed convolution is the adjoint of a convolution from `result` to `x`.
  Window reverse_window = window;
  for (size_t axis = 0; axis < window.size(); ++axis) reverse_window[axis].output_size = x.shape()[axis + 2];
  const WindowIterator reverse_iterator(reverse_window, shape);
  const Tensor lhs = reshape(weight, {group_count, depth, channels * window_iterator.tap_count()}).swap_axes(1, 2);
  const Tensor rhs = reshape(x, {batch, group_count, depth, window_iterator.input_count()});
  constexpr int64_t kMaxBufferedTerms = int64_t{1} << 22;
  const int64_t channels_per_chunk =
      std::max<int64_t>(kMaxBufferedTerms / window_iterator.tap_count() / (x.count() / depth), 1);
  for (int64_t first = 0; first < channels; first += channels_per_chunk) {
    const int64_t count = std::min(channels_per_chunk, channels - first);
    const Tensor terms = matmul(lhs.slice(1, first * window_iterator.tap_count(), count * window_iterator.tap_count()),
                                rhs, select_accumulator(x, accumulator));
    accumulate_col2im(as_floats(terms), reverse_iterator, result.slice(2, first, count));
  }
  return convert_to_output_type(result.view_as(shape), x, weight);
}

}  // namespace tensorblame
