#pragma once

#include "kernels/reduce.h"

// Kernels on one row of floats.
namespace tensorblame::simd {

// For `Reduction::mean`, returns the sum.
double reduce(Reduction reduction, const double* x, int64_t count);
void softmax(const double* x, int64_t count, double* out);
void log_softmax(const double* x, int64_t count, double* out);

// Returns the sum of (x - centre)^2.
double sum_squares(const double* x, int64_t count, double centre);
// Writes (x - centre) * factor * scale + bias. `scale` and `bias` may be null.
void standardise(const double* x, int64_t count, double centre, double factor, const double* scale, const double* bias,
                 double* out);

// Comparison of two rows of finite class scores.
struct RowScores {
  bool has_same_argmax = false;
  double kl_divergence = 0;
  double value_square_sum = 0;  // after subtracting the row mean
  double error_square_sum = 0;
};
RowScores compare_scores(const double* expected, const double* actual, int64_t count);

}  // namespace tensorblame::simd
