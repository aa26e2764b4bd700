#pragma once

#include <cstdint>

#include "tensor/tensor.h"

// The two-sample Kolmogorov-Smirnov test, for tensors with equal element counts.
namespace tensorblame {

// Returns the largest difference between the empirical distribution functions of the elements, in [0, 1]. Values that
// differ by less than a rounding error at the largest expected magnitude count as equal.
double compute_distribution_distance(const Tensor& expected, const Tensor& observed);

// Returns the distance that two samples from one distribution exceed with a probability under 1e-9.
double get_distribution_distance_limit(int64_t element_count);

}  // namespace tensorblame
