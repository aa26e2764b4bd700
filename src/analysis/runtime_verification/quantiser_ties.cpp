#include <algorithm>
#include <map>

#include "analysis/runtime_verification/explanations.h"
#include "kernels/convert.h"
#include "kernels/elementwise.h"
#include "numerics/kernel_noise.h"
#include "numerics/scaled_distance.h"
#include "numerics/search_limits.h"
#include "numerics/thresholds/kernel_error.h"

namespace tensorblame {
namespace {

// Returns, for each of `quantisers`, the distance from a tie within which it may select either level.
std::map<NodeId, double> measure_tie_distances(const DeviationSet& set, std::map<NodeId, double> quantisers) {
  std::vector<ValueId> level_ids;
  level_ids.reserve(quantisers.size());
  for (const auto& [id, distance] : quantisers) level_ids.push_back(set.graph.nodes[id].outputs.front());
  SimulationConfig perturbed_config = set.get_perturbed_config();
  perturbed_config.quantiser_precision = {};
  SimulationRun exact_run(set.observed_graph, level_ids, {.quantiser_precision = {}});
  SimulationRun perturbed_run(set.observed_graph, level_ids, perturbed_config);
  for (auto& [id, distance] : quantisers) {
    const Tensor exact_levels = exact_run.next();
    const Tensor perturbed_levels = perturbed_run.next();
    const bool is_measurable = exact_levels && perturbed_levels && exact_levels.shape() == perturbed_levels.shape();
    distance = is_measurable ? compute_tie_distance(exact_levels, perturbed_levels) : kMinTieDistance;
  }
  return quantisers;
}

// Moving each quantiser's thresholds down and then up gives the lowest and the highest valid result of each element.
void explain_elements_near_ties(const DeviationSet& set, std::span<Deviation* const> selection,
                                std::map<NodeId, double> distances) {
  SimulationConfig config{.tie_offsets = std::move(distances)};
  SimulationRun upper_run = set.start_run(selection, config);
  for (auto& [id, offset] : config.tie_offsets) offset = -offset;
  SimulationRun lower_run = set.start_run(selection, config);
  for (Deviation* deviation : selection) {
    const Tensor upper_result = deviation->align_to_observed(upper_run.next());
    const Tensor lower_result = deviation->align_to_observed(lower_run.next());
    if (!upper_result || !lower_result) continue;
    deviation->bound = set.get_minimum_bound(deviation->observed);
    deviation->explain_elements(
        find_elements_between(deviation->observed, lower_result, upper_result, deviation->bound.max));
  }
}

}  // namespace

NodeId find_observed_quantiser(const DeviationSet& set, const Deviation& deviation) {
  if (set.numerics.has_fusion || !deviation.has_expected_shape() || set.count_nodes_with(deviation, kQuantises) != 1)
    return kNoNode;
  const Graph& graph = set.observed_graph.graph();
  const auto is_activation = [&](ValueId id) { return id != kNoValue && set.observed_graph.is_activation(id); };
  bool has_levels = !is_float(deviation.observed.type()) || get_dtype_info(deviation.observed.type()).bits <= 8;
  for (ValueId value = deviation.value; value != kNoValue && graph.values[value].producer != kNoNode;) {
    const Node& node = graph.nodes[graph.values[value].producer];
    if (node.has_trait(kQuantises))
      return has_levels && value == node.outputs.front() ? graph.values[value].producer : kNoNode;
    if (node.inputs.empty()) break;
    const bool maps_single_elements = node.has_trait(kDataMovement | kAlias | kClamps) &&
                                      !node.has_trait(kContraction) &&
                                      std::none_of(node.inputs.begin() + 1, node.inputs.end(), is_activation);
    if (!maps_single_elements && !node.has_trait(kDequantises)) break;
    has_levels = has_levels || node.has_trait(kDequantises);
    value = node.inputs.front();
  }
  return kNoNode;
}

// Measuring the operands' noise takes two more runs, so the minimum distance is tried first.
void explain_observed_ties(DeviationSet& set) {
  for (const bool is_measured : {false, true}) {
    std::map<NodeId, double> distances;
    const std::vector<Deviation*> selection = set.select_unexplained([&](const Deviation& deviation) {
      const NodeId quantiser = find_observed_quantiser(set, deviation);
      if (quantiser != kNoNode) distances.try_emplace(quantiser, kMinTieDistance);
      return quantiser != kNoNode;
    });
    if (selection.empty()) return;
    explain_elements_near_ties(set, selection, is_measured ? measure_tie_distances(set, distances) : distances);
  }
}

// Where later nodes combine the levels, a flipped tie cannot be assigned to an element.
void explain_propagated_ties(DeviationSet& set) {
  for (uint64_t seed = 1; seed <= kMaxRoundingTieTrialCount; ++seed) {
    const SimulationConfig stochastic_config{
        .quantiser_precision = {.mode = PrecisionConfig::Mode::declared, .rounding = {.seed = seed}}};
    const auto can_have_propagated_ties = [&](const Deviation& deviation) {
      return deviation.has_expected_shape() && set.count_nodes_with(deviation, kQuantises) > 0 &&
             find_observed_quantiser(set, deviation) == kNoNode &&
             (seed == 1 || deviation.observed.count() <= kMaxElementsForTieRetry);
    };
    set.simulate(stochastic_config, can_have_propagated_ties, [&](Deviation& deviation, const Tensor& computed_tensor) {
      if (!deviation.align_to_observed(computed_tensor)) return;
      const bool can_any_level_differ = set.numerics.has_fusion || set.count_nodes_with(deviation, kQuantises) > 1 ||
                                        set.count_nodes_with(deviation, kRequantises) > 0;
      const Distance step_error = compute_distance(deviation.expected, computed_tensor);
      deviation.is_explained = is_within_bound(deviation.error, compute_tie_bound(step_error, can_any_level_differ));
    });
  }
}

}  // namespace tensorblame
