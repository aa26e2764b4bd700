#pragma once

#include "tensor/tensor.h"

// Low-cost comparisons of two tensors with equal element counts, in row-major order. They also run on entire weights,
// so they release mapped pages incrementally.
namespace tensorblame {

// Statistics of the scaled errors |a - e| / (max(|a|, |e|) + typical_magnitude), which are in [0, 2]. The error is 0
// for equal values or two NaNs, and 1 for any other pair with a non-finite value.
struct Distance {
  double rms = 0;
  double max = 0;
};
Distance compute_scaled_distance(const Tensor& expected, const Tensor& actual, double typical_magnitude);

// Returns whether all elements are equal; NaN equals NaN. Exits early on a mismatch.
bool has_equal_values(const Tensor& a, const Tensor& b);

// Accuracy of `encoded_tensor` as a representation of `original_tensor` in the float type `format`. An element is
// accurate if it is within one ULP of `format` (subnormals included) of the original.
struct EncodingStatistics {
  int64_t inaccurate_count = 0;  // excludes saturated elements
  int64_t saturated_count = 0;   // the original is out of range, and the encoded value is the range limit or infinite
  double value_square_sum = 0;
  double error_square_sum = 0;  // both sums exclude saturated and non-finite elements
};
EncodingStatistics check_encoding(const Tensor& original_tensor, const Tensor& encoded_tensor, DType format);

}  // namespace tensorblame
