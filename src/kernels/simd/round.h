#pragma once

#include "kernels/rounding.h"

namespace tensorblame::simd {

// `out` may alias `values`.
RoundingStatistics round_block(const double* values, int64_t count, DType type, const RoundingOptions& rounding,
                               double* out);
// `type` is an integer type of fewer than 64 bits, or bool.
void wrap_block(const int64_t* values, int64_t count, DType type, int64_t* out);

}  // namespace tensorblame::simd
