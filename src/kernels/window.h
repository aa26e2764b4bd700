#pragma once

#include <vector>

#include "kernels/matmul.h"
#include "tensor/tensor.h"

// Sliding windows over [batch, channels, spatial...], with any number of spatial axes. Results have the type of `x`.
namespace tensorblame {

// One spatial axis. Output o reads the inputs o * stride - pad_begin + k * dilation, for k in [0, size).
// The caller computes `output_size`, because each format has its own rules for padding and ceil mode.
struct WindowAxis {
  int64_t size = 1;
  int64_t stride = 1;
  int64_t dilation = 1;
  int64_t pad_begin = 0;
  int64_t pad_end = 0;
  int64_t output_size = 0;
};
using Window = std::vector<WindowAxis>;

// `weight` is [outputs, channels / groups, size...]; `bias` is [outputs] or empty.
Tensor convolve(const Tensor& x, const Tensor& weight, const Tensor& bias, const Window& window, int64_t group_count,
                Accumulator accumulator);

// Input i adds to the outputs i * stride - pad_begin + k * dilation. `weight` is [channels, outputs / groups, size...].
Tensor convolve_transposed(const Tensor& x, const Tensor& weight, const Tensor& bias, const Window& window,
                           int64_t group_count, Accumulator accumulator);

// Ignores padding. `positions`, if not null, receives the row-major index of each maximum within its channel.
Tensor max_pool(const Tensor& x, const Window& window, Tensor* positions = nullptr);
Tensor sum_pool(const Tensor& x, const Window& window);
// With `count_padding` the divisor includes the declared padding, but not the additional padding of ceil mode.
Tensor average_pool(const Tensor& x, const Window& window, bool count_padding);

}  // namespace tensorblame
