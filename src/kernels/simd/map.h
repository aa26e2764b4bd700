#pragma once

#include "kernels/elementwise.h"

// Elementwise floating-point kernels. `out` may alias an operand.
namespace tensorblame::simd {

// For functions with a floating-point result.
void apply(UnaryOp function, const double* x, int64_t count, double* out);
void apply(BinaryOp function, const double* a, const double* b, int64_t count, double* out);
// For the comparisons and the logical functions.
void apply_predicate(BinaryOp function, const double* a, const double* b, int64_t count, int64_t* out);

void power(const double* x, double exponent, int64_t count, double* out);
void select(const int64_t* condition, const double* if_true, const double* if_false, int64_t count, double* out);

struct ClampOptions {
  double low;
  double high;
  double scale;
  double shift;
};
void clamp(const double* x, const ClampOptions& options, int64_t count, double* out);

}  // namespace tensorblame::simd
