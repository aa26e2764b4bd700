#pragma once

#include "tensor/tensor.h"

namespace tensorblame {

// Computes the discrete Fourier transform along `axis`. The last axis of `x` has size 1 (real) or 2 (real, imaginary);
// that of the result has size 2. The inverse transform divides by the length.
Tensor fourier_transform(const Tensor& x, int64_t axis, bool inverse);

// Returns the full spectrum of a real signal of `length` samples from its complex lower half, `half_spectrum`.
Tensor mirror_spectrum(const Tensor& half_spectrum, int64_t axis, int64_t length);

}  // namespace tensorblame
