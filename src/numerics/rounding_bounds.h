#pragma once

#include "tensor/tensor.h"
#include "tensorblame/statistics.h"

// Tests whether rounding to a number format explains values or their differences.
namespace tensorblame {

// Returns true if `encoded_value` is within one ULP of `original` in `format`, or is its saturated or overflowed value.
bool is_valid_rounding(double original, double encoded_value, DType format);

// Returns true if rounding to the coarser type of the two tensors explains their difference.
bool is_rounding_error(const Tensor& expected, const Tensor& actual, const Statistics& statistics);

// Returns true if a sample of `tensor` has several distinct values, all of which have the precision of `format`.
bool is_representable_in(const Tensor& tensor, DType format);

}  // namespace tensorblame
