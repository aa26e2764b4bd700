#include "numerics/precision_limits.h"

#include <algorithm>

#include "numerics/error_limits.h"
#include "numerics/thresholds/precision.h"

namespace tensorblame {

bool has_unexplained_error(const std::vector<double>& errors, const std::vector<double>& rounding_errors) {
  return exceeds_limits(errors, compute_error_limits(rounding_errors, kMaxErrorToEstimateRatio));
}

bool is_amplified_error(double input_error, double output_error, double model_error) {
  return output_error > kMinAmplificationFactor * input_error &&
         kMinAmplificationFactor * output_error > std::min(model_error, 1.0);
}

double extrapolate_sample_error(double error) { return kMaxSampleErrorRatio * error; }

std::vector<double> compute_default_budgets(const std::vector<double>& rounding_errors) {
  std::vector<double> budgets = compute_error_limits(rounding_errors);
  for (double& budget : budgets) budget /= kMaxSampleErrorRatio;
  return budgets;
}

}  // namespace tensorblame
