#include "numerics/kernel_noise.h"

#include <algorithm>
#include <cmath>

#include "kernels/convert.h"
#include "kernels/elementwise.h"
#include "kernels/rounding.h"
#include "numerics/scaled_distance.h"
#include "numerics/thresholds/kernel_error.h"

namespace tensorblame {
namespace {

// Calls `visit(a[i], b[i])` for each pair of finite elements.
template <class Visitor>
void for_each_finite_pair(const Tensor& a, const Tensor& b, Visitor visit) {
  const Tensor a_floats = as_floats(a);
  const Tensor b_floats = as_floats(b);
  for (int64_t index = 0; index < a.count(); ++index) {
    const double a_value = a_floats.data<double>()[index];
    const double b_value = b_floats.data<double>()[index];
    if (std::isfinite(a_value) && std::isfinite(b_value)) visit(a_value, b_value);
  }
}

}  // namespace

double get_kernel_error_allowance(double roundoff) {
  // A kernel for a narrower format accumulates in float32.
  return std::max(roundoff, kMaxSummationRoundoffs * std::min(roundoff, get_unit_roundoff(DType::f32)));
}

double get_float32_error_allowance() { return get_kernel_error_allowance(get_unit_roundoff(DType::f32)); }

Distance make_noise_bound(double rms) { return {rms, kMaxElementToRmsErrorRatio * rms}; }

bool is_approximation_error(const Distance& error) {
  return is_within_bound(error, make_noise_bound(kMaxApproximationError));
}

// The errors of the kernels before a trace tensor add like those of the terms of a sum.
double get_strict_trace_tolerance(double roundoff) {
  return std::min(kMaxTraceMatchError, kMaxSummationRoundoffs * std::max(roundoff, get_float32_error_allowance()));
}

Distance compute_noise_bound(const Distance& minimum_bound, const Distance& noise) {
  return {minimum_bound.rms + kNoiseMargin * noise.rms,
          minimum_bound.max + std::max(kNoiseMargin * noise.max, kMaxElementToRmsErrorRatio * noise.rms)};
}

double compute_tie_distance(const Tensor& exact_levels, const Tensor& perturbed_levels) {
  const DType type = exact_levels.type();
  const DTypeInfo& range = get_dtype_info(type);
  double max_change = 0;
  for_each_finite_pair(exact_levels, perturbed_levels, [&](double level, double perturbed_level) {
    if (level < range.lowest || level > range.highest) return;  // a saturated element is near no tie
    max_change = std::max(max_change, std::abs(perturbed_level - level) / get_level_spacing(level, type));
  });
  return kMinTieDistance + kNoiseMargin * max_change;
}

Distance compute_tie_bound(const Distance& step_error, bool can_any_level_differ) {
  // Stochastic rounding changes a quarter of the levels, and moving the thresholds changes kMinTieDistance of them.
  constexpr double kStochasticChangeFraction = 0.25;
  const double rms_ratio =
      can_any_level_differ ? kMaxRequantisationErrorRatio : std::sqrt(kMinTieDistance / kStochasticChangeFraction);
  return {rms_ratio * step_error.rms, kMaxRequantisationErrorRatio * step_error.max};
}

Tensor find_elements_between(const Tensor& observed, const Tensor& first_limit, const Tensor& second_limit,
                             double tolerance) {
  const Tensor values = as_floats(observed).with_type(DType::f64);
  const Tensor lower_limit = apply(BinaryOp::minimum, first_limit, second_limit);
  const Tensor upper_limit = apply(BinaryOp::maximum, first_limit, second_limit);
  const Tensor excess = apply(BinaryOp::maximum, lower_limit - values, values - upper_limit);
  return apply(BinaryOp::logical_and, apply(BinaryOp::less, lower_limit, upper_limit),
               apply(BinaryOp::less_equal, excess, apply(UnaryOp::abs, upper_limit.with_type(DType::f64)) * tolerance));
}

bool DirectedError::exceeds(const DirectedError& noise) const {
  const double chance_limit = kNoiseMargin * rms / std::sqrt(std::max(element_count, 1.0));
  const auto is_significant = [&](double component, double noise_component) {
    return component > std::max({kMinDirectedErrorFraction * rms, chance_limit, kNoiseMargin * noise_component});
  };
  return is_significant(offset, noise.offset) || is_significant(contraction, noise.contraction);
}

DirectedError measure_directed_error(const Tensor& expected, const Tensor& observed) {
  double count = 0;
  double expected_sum = 0;
  for_each_finite_pair(expected, observed, [&](double expected_value, double /*observed_value*/) {
    ++count;
    expected_sum += expected_value;
  });
  if (count == 0) return {};
  double error_sum = 0;
  double outward_sum = 0;
  double square_sum = 0;
  for_each_finite_pair(expected, observed, [&](double expected_value, double observed_value) {
    const double error = observed_value - expected_value;
    error_sum += error;
    outward_sum += expected_value * count > expected_sum ? error : -error;
    square_sum += error * error;
  });
  return {std::abs(error_sum) / count, std::abs(outward_sum) / count, std::sqrt(square_sum / count), count};
}

bool is_damaged_by_runtime(double observed_error, double declared_error) {
  return observed_error > std::max(kMaxUndeclaredOutputError, kNoiseMargin * declared_error);
}

}  // namespace tensorblame
