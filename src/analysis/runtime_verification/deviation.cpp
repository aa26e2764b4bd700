#include "analysis/runtime_verification/deviation.h"

#include <algorithm>

#include "kernels/convert.h"
#include "kernels/elementwise.h"
#include "numerics/kernel_noise.h"
#include "numerics/scaled_distance.h"

namespace tensorblame {

Tensor Deviation::align_to_observed(const Tensor& computed_tensor) const {
  if (!computed_tensor || computed_tensor.shape() == observed.shape()) return computed_tensor;
  const bool is_equivalent = allows_other_unit_axes
                                 ? remove_unit_axes(computed_tensor.shape()) == remove_unit_axes(observed.shape())
                                 : is_equivalent_runtime_shape(computed_tensor.shape(), observed.shape());
  return is_equivalent ? reshape(computed_tensor, observed.shape()) : Tensor();
}

Distance Deviation::compute_residual(const Tensor& computed_tensor) const {
  const Tensor aligned_tensor = align_to_observed(computed_tensor);
  const Distance residual = compute_observed_distance(aligned_tensor, observed);
  if (!corrected) return residual;
  return std::ranges::min(residual, compute_observed_distance(aligned_tensor, corrected), {}, &Distance::rms);
}

bool Deviation::is_reproduced_by(const Tensor& computed_tensor) const {
  return align_to_observed(computed_tensor) && is_within_bound(compute_residual(computed_tensor), bound);
}

void Deviation::explain_elements(const Tensor& is_element_explained) {
  corrected = where(is_element_explained, expected, get_unexplained_result()).with_type(observed.type());
  error = compute_distance(expected, corrected);
  is_explained = is_within_bound(error, bound);
}

void Deviation::explain_tensor(std::optional<Kind> explanation_kind) {
  is_explained = true;
  if (explanation_kind) reported_kind = explanation_kind;
  if (explanation_kind == Kind::implementation_defined) has_bias = false;  // `expected` is not the only valid result
}

DeviationSet::DeviationSet(const Graph& original_graph, const Observations& all_observations,
                           RuntimeNumerics initial_numerics)
    : graph(original_graph),
      observations(all_observations),
      observed_graph(original_graph, all_observations),
      numerics(initial_numerics) {}

std::vector<Deviation*> DeviationSet::select(const Predicate& predicate) {
  std::vector<Deviation*> selection;
  for (Deviation& deviation : deviations) {
    if (predicate(deviation)) selection.push_back(&deviation);
  }
  return selection;
}

std::vector<Deviation*> DeviationSet::select_unexplained(const Predicate& predicate) {
  return select(
      [&](const Deviation& deviation) { return !deviation.is_explained && (!predicate || predicate(deviation)); });
}

SimulationRun DeviationSet::start_run(std::span<Deviation* const> selection, const SimulationConfig& config) const {
  std::vector<ValueId> ids;
  for (const Deviation* deviation : selection) ids.push_back(deviation->value);
  return {observed_graph, std::move(ids), config};
}

void DeviationSet::simulate(const SimulationConfig& config, const Predicate& predicate,
                            const std::function<void(Deviation&, const Tensor&)>& visit) {
  const std::vector<Deviation*> selection = select_unexplained(predicate);
  if (selection.empty()) return;
  SimulationRun run = start_run(selection, config);
  for (Deviation* deviation : selection) {
    if (const Tensor computed_tensor = run.next()) visit(*deviation, computed_tensor);
  }
}

double DeviationSet::get_roundoff(const Tensor& observed) const {
  if (!is_float(observed.type())) return 0;
  return std::max({numerics.roundoff, get_unit_roundoff(observed.type()), get_unit_roundoff(observed.storage()),
                   get_unit_roundoff(DType::f64)});
}

Distance DeviationSet::get_minimum_bound(const Tensor& observed) const {
  return make_noise_bound(get_kernel_error_allowance(get_roundoff(observed)));
}

SimulationConfig DeviationSet::get_perturbed_config() const {
  return {.precision = {.mode = PrecisionConfig::Mode::declared, .rounding = {.limit_range = false}},
          .min_perturbation = numerics.roundoff};
}

int64_t DeviationSet::count_nodes_with(const Deviation& deviation, uint32_t traits) const {
  return std::ranges::count_if(deviation.region, [&](NodeId id) { return graph.nodes[id].has_trait(traits); });
}

int64_t DeviationSet::count_rounding_nodes(const Deviation& deviation) const {
  return std::ranges::count_if(deviation.region, [&](NodeId id) {
    const Node& node = graph.nodes[id];
    return !node.has_trait(kDataMovement | kAlias) && std::ranges::any_of(node.inputs, [&](ValueId input) {
      return input != kNoValue && observed_graph.is_activation(input);
    });
  });
}

SummationOperands DeviationSet::collect_summation_operands(const Deviation& deviation) const {
  SummationOperands result;
  if (count_nodes_with(deviation, kReduction) > 0) {
    for (const auto& [id, operand] : deviation.boundary) result.reduction.push_back(operand);
  }
  if (count_nodes_with(deviation, kContraction) == 0) return result;
  result.contraction.emplace();
  for (const NodeId id : deviation.region) {
    for (const ValueId input : graph.nodes[id].inputs) {
      if (input == kNoValue) continue;
      const auto observation = deviation.boundary.find(input);
      const Tensor& operand =
          observation != deviation.boundary.end() ? observation->second : graph.values[input].constant;
      if (operand) result.contraction->push_back(operand);
    }
  }
  return result;
}

}  // namespace tensorblame
