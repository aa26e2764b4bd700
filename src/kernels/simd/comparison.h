#pragma once

#include "kernels/distance.h"
#include "tensorblame/statistics.h"

// Metrics of the difference between two arrays.
namespace tensorblame::simd {

struct SubtractionResult {
  int64_t equal_count = 0;  // bitwise equal elements
  bool is_finite = true;
};
// Writes `actual - expected` to `difference`.
SubtractionResult subtract(const double* expected, const double* actual, int64_t count, double* difference);

// `compute_error_metrics`, `add_to_histogram` and `compute_shifted_sums` require finite values.
struct ErrorMetrics {
  int64_t matching_count = 0;
  double abs_sum = 0;
  double max_abs = 0;
  double max_rel = 0;
  double max_mixed = 0;
  double max_ulps = 0;
};
// Writes the absolute and the relative differences. `format` is the float type whose spacing is one ulp.
ErrorMetrics compute_error_metrics(const double* expected, const double* difference, int64_t count,
                                   const Tolerance& tolerance, DType format, double* absolute, double* relative);

void add_to_histogram(const double* values, int64_t count, Histogram& histogram);

// Sums of (value - first value of its array) * `scale`, so that a large common offset loses no accuracy.
struct ShiftedSums {
  std::array<double, 3> linear{};  // expected, actual, difference
  std::array<double, 3> squares{};
  double products = 0;       // of expected and actual
  double max_magnitude = 0;  // of the unshifted values
};
ShiftedSums compute_shifted_sums(const std::array<const double*, 3>& arrays, int64_t count, double scale);

bool has_equal_values(const double* a, const double* b, int64_t count);

struct ScaledErrors {
  double squares = 0;
  double max = 0;
};
ScaledErrors compute_scaled_errors(const double* expected, const double* actual, int64_t count,
                                   double typical_magnitude);

EncodingStatistics check_encoding(const double* original_values, const double* encoded_values, int64_t count,
                                  DType format);

// Sums over the elements whose expected magnitude is below a limit.
struct BoundedSums {
  int64_t count = 0;
  int64_t nonzero_count = 0;
  double max_magnitude = 0;
  double value_squares = 0;
  double shifted_sum = 0;  // of the expected value minus an origin
  double shifted_squares = 0;
  double error_sum = 0;
  double error_squares = 0;
  uint64_t exponent_set = 0;  // bit i is set if a magnitude has the binary exponent i, clamped to [0, 63]
};
// Adds `count` elements to `sums`.
void add_bounded_sums(const double* expected, const double* actual, int64_t count, double magnitude_limit,
                      double origin, BoundedSums& sums);

}  // namespace tensorblame::simd
