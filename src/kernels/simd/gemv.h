#pragma once

#include "kernels/elements.h"

// Vector-matrix multiplication that reads the matrix in place.
namespace tensorblame::simd {

// Returns whether `matrix` has a common float format, a unit stride on either axis, and sizes that are multiples of 16.
bool is_gemv_supported(const ElementBuffer& elements, const StridedTile& matrix);

void accumulate_gemv(const double* row, const ElementBuffer& elements, const StridedTile& matrix, double* sums);
void accumulate_gemv(const float* row, const ElementBuffer& elements, const StridedTile& matrix, float* sums);

}  // namespace tensorblame::simd
