#pragma once

#include <cstdint>

#include "tensor/tensor.h"

// Detects systematic error. Rounding errors are uncorrelated, so an error that a single scale and offset explain is not
// rounding error, even if the error is within the worst-case bound of a 16-bit format.
namespace tensorblame {

// Returns true if the relative `error`, assumed to be systematic, is large enough to be classified as bias.
bool exceeds_bias_threshold(double error, double roundoff);

bool is_biased(const Tensor& expected, const Tensor& observed, double roundoff);

// Returns the relative magnitude of the error component that a single scale and offset explain.
double compute_systematic_error(const Tensor& expected, const Tensor& observed);

}  // namespace tensorblame
