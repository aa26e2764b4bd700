#pragma once

#include "kernels/window.h"

namespace tensorblame {

// Computes `convolve` where each output channel reads one input channel, accumulating in float64. Returns an empty
// tensor if `window` is mostly padding or dilation gaps, for which a matmul is faster.
Tensor convolve_depthwise(const Tensor& x, const Tensor& weight, const Tensor& bias, const Window& window);

}  // namespace tensorblame
