#pragma once

#include <cstdint>

#include "kernels/rounding.h"

namespace tensorblame::simd {

// Corresponding arrays of one quantiser's operands and results.
struct QuantisedBlock {
  const double* values;
  const double* scales;
  const double* zero_points;
  const double* quotients;  // values / scales
  const double* levels;
  int64_t count;
};
// An element overflows if its unrounded level is more than one level outside the range of `type`.
RoundingStatistics measure_quantisation_loss(const QuantisedBlock& block, DType type);

// A row of unsigned levels, with one scale and one zero point for each `block_size` of them.
struct BlockQuantisedRow {
  const uint8_t* levels;
  const double* scales;
  const double* zero_points;
  int64_t block_size;
  int64_t count;
};
// Writes (level - zero point) * scale.
void dequantise_row(const BlockQuantisedRow& row, double* out);

}  // namespace tensorblame::simd
