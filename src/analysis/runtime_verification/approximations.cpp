#include <algorithm>

#include "analysis/runtime_verification/explanations.h"
#include "kernels/statistics.h"
#include "numerics/kernel_noise.h"
#include "numerics/relative_error.h"
#include "numerics/scaled_distance.h"
#include "numerics/tensor_reductions.h"
#include "numerics/tensor_sample.h"
#include "numerics/thresholds/kernel_error.h"

namespace tensorblame {
namespace {

// Returns the factor by which the region amplifies operand errors. Uses tie-breaking noise, because the roundoff
// perturbation leaves a constant tensor constant.
double estimate_region_amplification(const DeviationSet& set, const Deviation& deviation) {
  const Tensor perturbed_tensor = SimulationRun(set.observed_graph, {deviation.value}, {.tie_break_seed = 0}).next();
  if (!deviation.align_to_observed(perturbed_tensor)) return 1;
  return compute_distance(deviation.expected, perturbed_tensor).rms / kTieBreakMagnitude;
}

// `relative_error` is that of the unexplained elements.
bool is_approximate(const DeviationSet& set, const Deviation& deviation, double relative_error) {
  if (set.count_nodes_with(deviation, kDataMovement | kAlias) == std::ssize(deviation.region)) return false;
  const bool has_contraction = set.count_nodes_with(deviation, kContraction) > 0;
  if (!is_float(deviation.observed.type())) {
    // A discontinuous operator can flip on near-ties in unobserved values.
    return has_contraction && set.get_last_node(deviation).has_trait(kDiscontinuous) &&
           relative_error <= kMaxUndeclaredOutputError;
  }
  const auto is_within_rms = [&](double rms) { return is_within_bound(deviation.error, make_noise_bound(rms)); };
  if (is_approximation_error(deviation.error)) return true;
  if (deviation.error.rms >= kUncorrelatedDistance.rms) return false;
  // With outliers, a sum's small results have a large relative error. Mask constants would dominate this metric.
  if (has_contraction && relative_error <= get_float32_error_allowance() &&
      !is_mask_value(get_min_element(deviation.expected)))
    return true;
  if (has_contraction || set.count_nodes_with(deviation, kReduction) > 0) {
    const double roundoff = get_unit_roundoff(deviation.observed.type());
    const SummationErrorModel summation(set.collect_summation_operands(deviation), deviation.observed,
                                        estimate_region_amplification(set, deviation));
    // The term count is known only for a single node.
    return is_within_rms(summation.estimate_float32_error()) ||
           (is_within_rms(kMaxSummationRoundoffs * roundoff) &&
            (set.count_rounding_nodes(deviation) > 1 || relative_error <= summation.estimate_error(roundoff)));
  }
  // A fast sigmoid has the accuracy of float32 relative to 1, but not relative to its tail.
  const Statistics statistics =
      compute_statistics(deviation.expected, deviation.get_unexplained_result(),
                         {.rtol = kMaxApproximationError, .atol = get_float32_error_allowance()});
  return statistics.matching == statistics.count;
}

}  // namespace

void explain_approximations(DeviationSet& set) {
  for (Deviation* deviation : set.select_unexplained(&Deviation::has_expected_shape)) {
    deviation->relative_error = compute_relative_error(deviation->expected, deviation->get_unexplained_result());
    if (is_approximate(set, *deviation, deviation->relative_error))
      deviation->explain_tensor(Anomaly::Kind::approximate);
  }
}

}  // namespace tensorblame
