#pragma once

#include "kernels/elements.h"

// The files in this directory contain the vector loops, each compiled for several instruction sets and dispatched at
// run time. They operate on raw arrays and are single-threaded.
namespace tensorblame::simd {

// Implements `widen_tile` of kernels/elements.h for the common formats with a unit stride on either axis. For any other
// `tile`, writes nothing and returns false.
bool widen_tile(const ElementBuffer& elements, const StridedTile& tile, double* out, int64_t pitch);
bool widen_tile(const ElementBuffer& elements, const StridedTile& tile, float* out, int64_t pitch);
bool widen_tile(const ElementBuffer& elements, const StridedTile& tile, int64_t* out, int64_t pitch);

void repeat_first_column(double* out, int64_t rows, int64_t columns, int64_t pitch);
void repeat_first_column(float* out, int64_t rows, int64_t columns, int64_t pitch);
void repeat_first_column(int64_t* out, int64_t rows, int64_t columns, int64_t pitch);

}  // namespace tensorblame::simd
