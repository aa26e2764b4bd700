#pragma once

#include <cstdint>

#include "tensor/tensor.h"

namespace tensorblame {

struct RoundingOptions {
  // 0 rounds to nearest, ties to even. Any other seed selects unbiased stochastic rounding that depends only on the
  // seed and the element's value, so equal values remain equal.
  uint64_t seed = 0;
  // If false, the format's precision applies at every magnitude: no value overflows, underflows or saturates.
  bool limit_range = true;
  // If true, overflow produces the largest finite value, not infinity or NaN.
  bool saturate = false;
};

// Rounding statistics of one tensor. The counts do not depend on `limit_range`.
struct RoundingStatistics {
  int64_t overflow_count = 0;   // finite values outside the format's range
  int64_t underflow_count = 0;  // nonzero values below its smallest normal number
  double max_abs_value = 0;     // maximum finite magnitude before rounding
  double value_square_sum = 0;  // both sums exclude overflowed and non-finite values
  double error_square_sum = 0;
};

double round_to(double value, DType type, const RoundingOptions& rounding = {});

// Returns the distance between consecutive values of `type` at `value`: 1 for an integer type or a non-finite `value`.
double get_level_spacing(double value, DType type);

// Rounds `tensor` to the float type `type`, which is also the result's type. Operates in place if `tensor` is wide,
// row-major and the only owner of its buffer, so pass it with `std::move`.
Tensor round_to(Tensor tensor, DType type, const RoundingOptions& rounding = {},
                RoundingStatistics* statistics = nullptr);

// Truncates integers to the width of `type` in two's complement; for bool, tests for nonzero. A broadcast scalar
// remains a broadcast view.
Tensor wrap_to(Tensor tensor, DType type);

}  // namespace tensorblame
