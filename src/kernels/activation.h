#pragma once

#include "tensor/tensor.h"

// Activation functions composed from kernels/elementwise.h.
namespace tensorblame {

// min(max(x, low), high), exact for integers too. Either bound may be empty.
Tensor clip(const Tensor& x, const Tensor& low, const Tensor& high);
Tensor relu(const Tensor& x);
Tensor leaky_relu(const Tensor& x, const Tensor& slope);
Tensor thresholded_relu(const Tensor& x, double threshold);
Tensor elu(const Tensor& x, double alpha);
Tensor hard_sigmoid(const Tensor& x, double alpha, double beta);
Tensor scale_and_shift(const Tensor& x, double alpha, double beta);
Tensor scaled_tanh(const Tensor& x, double alpha, double beta);
Tensor softsign(const Tensor& x);
Tensor swish(const Tensor& x, double alpha);

}  // namespace tensorblame
