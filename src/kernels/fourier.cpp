#include "kernels/fourier.h"

#include <algorithm>
#include <bit>
#include <complex>
#include <numbers>
#include <vector>

#include "kernels/convert.h"
#include "kernels/elementwise.h"
#include "kernels/parallel.h"
#include "kernels/tensor_manipulation.h"
#include "support/fail.h"

namespace tensorblame {
namespace {

using Complex = std::complex<double>;
using Signal = std::vector<Complex>;

constexpr int64_t kMaxSignalLength = int64_t{1} << 24;

// Forward FFT of a fixed length. Bluestein's algorithm reduces any length to a power-of-two convolution.
class FftPlan {
 public:
  explicit FftPlan(size_t length) : size_(std::has_single_bit(length) ? length : std::bit_ceil(2 * length)) {
    for (size_t index = 0; index < size_ / 2; ++index) twiddles_.push_back(compute_twiddle(index, size_));
    if (size_ == length) return;
    filter_.resize(size_);
    for (size_t index = 0; index < length; ++index) {
      chirp_.push_back(compute_twiddle(index * index % (2 * length), 2 * length));
      filter_[index] = filter_[(size_ - index) % size_] = std::conj(chirp_.back());
    }
    run_butterflies(filter_);
  }

  void transform_signal(Signal& signal) const {
    if (chirp_.empty()) return run_butterflies(signal);
    std::ranges::transform(signal, chirp_, signal.begin(), std::multiplies());
    signal.resize(size_);
    run_butterflies(signal);
    std::ranges::transform(signal, filter_, signal.begin(), [](Complex a, Complex b) { return std::conj(a * b); });
    run_butterflies(signal);
    signal.resize(chirp_.size());
    std::ranges::transform(signal, chirp_, signal.begin(),
                           [&](Complex a, Complex b) { return std::conj(a) * b / static_cast<double>(size_); });
  }

 private:
  static Complex compute_twiddle(size_t numerator, size_t denominator) {
    return std::polar(1.0, -2 * std::numbers::pi * static_cast<double>(numerator) / static_cast<double>(denominator));
  }

  // Uses the Stockham algorithm, which needs no bit-reversal permutation.
  void run_butterflies(Signal& signal) const {
    Signal next(size_);
    const size_t half_size = size_ / 2;
    for (size_t stride = 1; stride < size_; stride *= 2) {
      for (size_t first = 0; first < half_size; first += stride) {
        for (size_t index = first; index < first + stride; ++index) {
          next[first + index] = signal[index] + signal[index + half_size];
          next[first + index + stride] = (signal[index] - signal[index + half_size]) * twiddles_[first];
        }
      }
      signal.swap(next);
    }
  }

  size_t size_;
  Signal twiddles_;
  Signal chirp_;
  Signal filter_;
};

Tensor conjugate(const Tensor& x) { return x * Tensor::from_floats(std::vector{1.0, -1.0}, {2}); }

Tensor as_complex(const Tensor& x) {
  if (x.size(-1) != 1 && x.size(-1) != 2) fail("the last axis of {} must have the size 1 or 2", to_string(x.shape()));
  return crop_or_pad(x, -1, 2);
}

}  // namespace

Tensor fourier_transform(const Tensor& x, int64_t axis, bool inverse) {
  const int axis_index = normalise_axis(axis, x.rank());
  const int64_t length = x.size(axis_index);
  if (axis_index == x.rank() - 1)
    fail("cannot transform axis {}: the last axis contains the real and imaginary parts", axis);
  if (length > kMaxSignalLength) fail("signal length {} exceeds the maximum of {}", length, kMaxSignalLength);
  const Tensor complex = as_complex(cast(x, DType::f64)).with_type(x.type());
  if (inverse) return conjugate(fourier_transform(conjugate(complex), axis_index, false)) / static_cast<double>(length);
  const Tensor lines = copy_tensor(move_axis(complex, axis_index, -2));
  if (lines.count() > 0) {
    const FftPlan plan(length);
    parallel_for(lines.count() / 2 / length, 1024 / length + 1, [&](int64_t begin, int64_t end) {
      for (int64_t line = begin; line < end; ++line) {
        Complex* values = reinterpret_cast<Complex*>(lines.mutable_data<double>()) + line * length;
        Signal signal(values, values + length);
        plan.transform_signal(signal);
        std::ranges::copy(signal, values);
      }
    });
  }
  return move_axis(lines, -2, axis_index);
}

Tensor mirror_spectrum(const Tensor& half_spectrum, int64_t axis, int64_t length) {
  if (length < 1) fail("signal length must be positive, got {}", length);
  const Tensor lower = crop_or_pad(as_complex(half_spectrum), axis, length / 2 + 1);
  return concatenate({lower, conjugate(flip(lower.slice(axis, 1, (length - 1) / 2), axis))}, axis);
}

}  // namespace tensorblame
