#include "numerics/error_limits.h"

#include <algorithm>
#include <cstddef>
#include <functional>

namespace tensorblame {

std::vector<double> compute_error_limits(std::vector<double> rounding_errors, double margin) {
  for (double& limit : rounding_errors)
    limit = std::clamp(margin * limit, kMinSignificantRelativeError, kMaxOutputRelativeError);
  return rounding_errors;
}

bool exceeds_limits(const std::vector<double>& errors, const std::vector<double>& limits) {
  return !std::ranges::equal(errors, limits, std::less_equal<>());
}

double compute_budget_ratio(const std::vector<double>& errors, const std::vector<double>& budgets) {
  constexpr double kMaxBudgetRatio = 1e6;  // finite, so that ratios can be added and compared
  double max_ratio = 0;
  for (size_t index = 0; index < errors.size(); ++index)
    max_ratio = std::max(max_ratio, errors[index] / budgets[index]);
  return std::min(max_ratio, kMaxBudgetRatio);
}

}  // namespace tensorblame
