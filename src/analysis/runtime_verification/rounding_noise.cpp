#include <algorithm>

#include "analysis/runtime_verification/explanations.h"
#include "numerics/kernel_noise.h"
#include "numerics/scaled_distance.h"
#include "numerics/search_limits.h"

namespace tensorblame {
namespace {

// Widens the bound of each deviation that satisfies `predicate` to cover the noise of one perturbed run.
void apply_measured_noise(DeviationSet& set, const SimulationConfig& config, const DeviationSet::Predicate& predicate) {
  set.simulate(config, predicate, [&](Deviation& deviation, const Tensor& computed_tensor) {
    if (computed_tensor.count() != deviation.expected.count()) {
      // A near-tie decides the size of the result.
      deviation.is_explained =
          deviation.observed.count() != deviation.expected.count() && deviation.align_to_observed(computed_tensor);
      return;
    }
    const Distance bound = compute_noise_bound(set.get_minimum_bound(deviation.observed),
                                               compute_distance(deviation.expected, computed_tensor));
    deviation.bound = {std::max(deviation.bound.rms, bound.rms), std::max(deviation.bound.max, bound.max)};
    deviation.is_explained = deviation.has_expected_shape() && is_within_bound(deviation.error, deviation.bound);
  });
}

// Each unobserved node may have the error that it would be allowed if it were observed. A region can amplify that error
// by any factor.
void apply_region_noise(DeviationSet& set, uint64_t seed) {
  SimulationConfig config = set.get_perturbed_config();
  config.region_noise_seed = seed;
  apply_measured_noise(set, config, [&](const Deviation& deviation) {
    return set.count_rounding_nodes(deviation) > 1 && set.count_nodes_with(deviation, kQuantises) == 0;
  });
}

}  // namespace

// An observed quantiser's operand noise only widens its ties. As a bound, one flipped tie would excuse every element.
void explain_operand_rounding(DeviationSet& set) {
  apply_measured_noise(set, set.get_perturbed_config(),
                       [&](const Deviation& deviation) { return find_observed_quantiser(set, deviation) == kNoNode; });
}

void explain_amplified_noise(DeviationSet& set) { apply_region_noise(set, 1); }

// A discontinuity responds to only some perturbations, so it takes several trials.
void explain_discontinuities(DeviationSet& set) {
  for (uint64_t seed = 2; seed <= kRegionNoiseTrialCount; ++seed) apply_region_noise(set, seed);
}

// A device may overflow or underflow as the graph declares. The device may also output the narrow value while passing a
// wider value to the consumers.
void explain_declared_range(DeviationSet& set) {
  Observations reliable_observations = set.observations;
  set.simulate({.precision = {.mode = PrecisionConfig::Mode::declared}}, {},
               [&](Deviation& deviation, const Tensor& computed_tensor) {
                 deviation.is_explained = deviation.is_reproduced_by(computed_tensor);
                 if (deviation.is_explained) reliable_observations.erase(deviation.value);
               });
  const std::vector<Deviation*> selection = set.select_unexplained([&](const Deviation& deviation) {
    return std::ranges::any_of(deviation.boundary,
                               [&](const auto& entry) { return !reliable_observations.contains(entry.first); });
  });
  if (selection.empty()) return;
  std::vector<ValueId> ids;
  ids.reserve(selection.size());
  for (const Deviation* deviation : selection) ids.push_back(deviation->value);
  const VerificationResult wide_result = verify_nodes(set.graph, reliable_observations, ids, set.numerics, {});
  for (Deviation* deviation : selection) {
    if (std::ranges::count(wide_result.anomalies, deviation->value, &Anomaly::value) > 0) continue;
    deviation->is_explained = true;
    deviation->has_bias = false;
  }
}

}  // namespace tensorblame
