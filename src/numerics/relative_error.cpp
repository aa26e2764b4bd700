#include "numerics/relative_error.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <vector>

#include "kernels/statistics.h"
#include "numerics/output_error.h"
#include "numerics/scaled_distance.h"
#include "tensor/tensor.h"
#include "tensorblame/statistics.h"

namespace tensorblame {

double compute_relative_error(const Tensor& expected, const Tensor& actual) {
  constexpr double kInfiniteError = std::numeric_limits<double>::infinity();
  if (expected.count() != actual.count()) return kInfiniteError;
  if (expected.count() == 0) return 0;
  return to_relative_error(compute_statistics(expected, actual), expected.storage());
}

std::vector<double> compute_output_errors(const std::vector<Tensor>& expected, const std::vector<Tensor>& actual) {
  std::vector<double> errors(expected.size());
  std::ranges::transform(expected, actual, errors.begin(), compute_output_error);
  return errors;
}

double get_max_error(const std::vector<double>& errors) { return errors.empty() ? 0 : std::ranges::max(errors); }

double compute_abs_difference(double expected, double actual) {
  const double abs_difference = std::abs(expected - actual);
  if (!std::isnan(abs_difference)) return abs_difference;
  return expected == actual || (std::isnan(expected) && std::isnan(actual)) ? 0 : HUGE_VAL;
}

OutputDeviation compute_deviation(const Tensor& expected, const Tensor& actual) {
  const double relative = compute_output_error(expected, actual);
  return {relative, std::isfinite(relative) ? compute_distance(expected, actual).rms : relative};
}

double to_relative_error(const Statistics& statistics, DType storage) {
  if (statistics.unequal_nonfinite > 0) return HUGE_VAL;
  if (is_float(storage)) return statistics.relative_error;
  return static_cast<double>(statistics.count - statistics.equal) / static_cast<double>(statistics.count);
}

double compute_required_tolerance(const Statistics& statistics) {
  const bool can_match = statistics.unequal_nonfinite == 0 && statistics.actual_nans == 0;
  return can_match ? statistics.max_mixed_diff : INFINITY;
}

}  // namespace tensorblame
