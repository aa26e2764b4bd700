#pragma once

#include <functional>

#include "kernels/gemm.h"
#include "kernels/simd/taps.h"
#include "kernels/window.h"

namespace tensorblame {

// Iterates a sliding window over one channel of [batch, channels, spatial...]. Taps (window elements), inputs and
// outputs are indexed in row-major order.
class WindowIterator {
 public:
  // Throws if `window` is incompatible with `input_shape`.
  WindowIterator(Window window, const Shape& input_shape);

  int64_t tap_count() const { return tap_count_; }
  int64_t input_count() const { return input_count_; }
  int64_t output_count() const { return output_count_; }
  Shape get_output_shape(int64_t batch, int64_t channels) const;

  // Computes the runs of tap `index`. Their output indices are relative to `outputs.first`.
  void find_tap(int64_t index, Range outputs, simd::Tap& tap) const;

  // Iterates in parallel over output blocks of `plane_count` channels. For each block, calls `start_block`, then
  // `visit` with every tap in order.
  void for_each_tap(
      int64_t plane_count, const std::function<void(int64_t plane, Range output_count)>& start_block,
      const std::function<void(int64_t plane, Range output_count, int64_t index, const simd::Tap&)>& visit) const;

 private:
  Window window_;
  Shape input_sizes_;
  Shape output_sizes_;
  int64_t tap_count_;
  int64_t input_count_;
  int64_t output_count_;
};

// Returns the range of i in [0, count) for which `start + i * step` is in [0, size).
Range get_in_bounds_range(int64_t start, int64_t step, int64_t count, int64_t size);

}  // namespace tensorblame
