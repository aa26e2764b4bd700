#include "numerics/distribution_test.h"

#include <algorithm>
#include <cmath>
#include <vector>

#include "kernels/convert.h"
#include "numerics/error_model.h"

namespace tensorblame {
namespace {

// Probability that the test rejects a correct draw. A suite of a million random nodes has a 0.1% chance of one error.
constexpr double kFalseRejectionProbability = 1e-9;

// NaN sorts as infinity.
std::vector<double> sort_sample(const Tensor& tensor) {
  std::vector<double> values = to_floats(tensor);
  std::ranges::replace_if(
      values, [](double value) { return std::isnan(value); }, HUGE_VAL);
  std::ranges::sort(values);
  return values;
}

// Returns the maximum over x of the count of `lower` up to x, minus the count of `upper` up to x + tolerance.
int64_t count_max_excess(const std::vector<double>& lower, const std::vector<double>& upper, double tolerance) {
  int64_t max_excess = 0;
  int64_t upper_count = 0;
  for (int64_t index = 0; index < std::ssize(lower); ++index) {
    while (upper_count < std::ssize(upper) && upper[upper_count] <= lower[index] + tolerance) ++upper_count;
    max_excess = std::max(max_excess, index + 1 - upper_count);
  }
  return max_excess;
}

// A runtime may round to bfloat16, but not so coarsely that the spread of the values is lost.
double compute_value_tolerance(std::vector<double> sorted_values, DType type) {
  std::erase_if(sorted_values, [](double value) { return !std::isfinite(value); });
  if (sorted_values.empty()) return 0;
  const double max_magnitude = std::max(-sorted_values.front(), sorted_values.back());
  const auto get_ulp = [&](DType format) { return kRoundoffsPerUlp * get_unit_roundoff(format) * max_magnitude; };
  const double spread = sorted_values.back() - sorted_values.front();
  return std::max(is_float(type) ? get_ulp(type) : 0,
                  std::min(get_ulp(DType::bf16), kMaxUndeclaredOutputError * spread));
}

}  // namespace

double compute_distribution_distance(const Tensor& expected, const Tensor& observed) {
  if (expected.count() == 0) return 0;
  const std::vector<double> expected_values = sort_sample(expected);
  const std::vector<double> observed_values = sort_sample(observed);
  const double tolerance = compute_value_tolerance(expected_values, expected.type());
  return static_cast<double>(std::max(count_max_excess(expected_values, observed_values, tolerance),
                                      count_max_excess(observed_values, expected_values, tolerance))) /
         static_cast<double>(expected.count());
}

// The tail bound is P(distance > d) <= e * exp(-n * d^2) for two samples of n elements (Wei and Dudley, 2012).
double get_distribution_distance_limit(int64_t element_count) {
  return std::sqrt((1 - std::log(kFalseRejectionProbability)) / static_cast<double>(element_count));
}

}  // namespace tensorblame
