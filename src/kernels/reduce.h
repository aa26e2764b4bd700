#pragma once

#include <span>

#include "tensor/tensor.h"

// Results have the type of `x`. Axes may count from the end.
namespace tensorblame {

enum class Reduction : uint8_t { sum, mean, product, minimum, maximum };

// Retains the reduced axes with size 1. `minimum` and `maximum` propagate NaN. An empty reduction returns the identity.
Tensor reduce(Reduction reduction, const Tensor& x, std::span<const int64_t> axes);
Tensor reduce_all(Reduction reduction, const Tensor& x);

Tensor softmax(const Tensor& x, int64_t axis);
Tensor log_softmax(const Tensor& x, int64_t axis);

// Computes (x - mean) / sqrt(variance + epsilon) * scale + bias over the axes [first_axis, rank).
struct NormalisationOptions {
  int64_t first_axis = -1;
  double epsilon = 0;
  bool subtract_mean = true;  // false gives an RMS norm
  Tensor scale;               // `scale` and `bias` may be empty, and broadcast to the shape of x
  Tensor bias;
  double* max_square = nullptr;  // if not null, receives the maximum squared term of the variance
};
Tensor normalise(const Tensor& x, const NormalisationOptions& options);

}  // namespace tensorblame
