#pragma once

#include <functional>
#include <optional>
#include <span>
#include <vector>

#include "analysis/runtime_verification/node_verifier.h"
#include "analysis/runtime_verification/simulation_run.h"
#include "numerics/summation_error.h"

namespace tensorblame {

// An observed tensor that differs from its exact value, while the verifier searches for explanations. The tensor is
// correct only if both its magnitude of error and its bias are explained.
struct Deviation : Anomaly {
  bool is_explained = false;  // whether the magnitude of the error is explained for every element
  bool has_bias = false;      // whether the error has a systematic component that is not explained
  // The kind of anomaly to report if the tensor is correct. Plain rounding has none.
  std::optional<Kind> reported_kind;
  bool allows_other_unit_axes = true;

  bool has_expected_shape() const { return expected.shape() == observed.shape(); }
  // Returns `computed_tensor` with the shape of `observed`, or an empty tensor if the shapes do not correspond.
  Tensor align_to_observed(const Tensor& computed_tensor) const;
  // Returns the distance between a simulated result and the observation, with or without its explained elements.
  Distance compute_residual(const Tensor& computed_tensor) const;
  bool is_reproduced_by(const Tensor& computed_tensor) const;
  // Removes the error of the elements where `is_element_explained` is true. Requires `has_expected_shape`.
  void explain_elements(const Tensor& is_element_explained);
  void explain_tensor(std::optional<Kind> explanation_kind);
};

// A batch of deviations, and the operations that all explanations share.
class DeviationSet {
 public:
  using Predicate = std::function<bool(const Deviation&)>;

  DeviationSet(const Graph& original_graph, const Observations& all_observations, RuntimeNumerics initial_numerics);

  // Returns the deviations that satisfy `predicate`, in dataflow order.
  std::vector<Deviation*> select(const Predicate& predicate);
  std::vector<Deviation*> select_unexplained(const Predicate& predicate = {});
  // Starts a run whose `next` returns the result for each element of `selection`.
  SimulationRun start_run(std::span<Deviation* const> selection, const SimulationConfig& config) const;
  // Recomputes the unexplained deviations that satisfy `predicate`, and calls `visit` with each available result.
  void simulate(const SimulationConfig& config, const Predicate& predicate,
                const std::function<void(Deviation&, const Tensor&)>& visit);

  // Returns the unit roundoff with which the device computed `observed`, or 0 for integers.
  double get_roundoff(const Tensor& observed) const;
  // Returns the error that any correct kernel may have, whatever its operands.
  Distance get_minimum_bound(const Tensor& observed) const;
  // Returns the declared-mode configuration with each operand perturbed by one roundoff.
  SimulationConfig get_perturbed_config() const;

  const Node& get_last_node(const Deviation& deviation) const { return graph.nodes[deviation.region.back()]; }
  // Returns the number of nodes in the region that have any of `traits`.
  int64_t count_nodes_with(const Deviation& deviation, uint32_t traits) const;
  // Returns the number of nodes in the region that round an activation.
  int64_t count_rounding_nodes(const Deviation& deviation) const;
  SummationOperands collect_summation_operands(const Deviation& deviation) const;

  const Graph& graph;
  const Observations& observations;
  const ObservedInputGraph observed_graph;
  RuntimeNumerics numerics;
  std::vector<Deviation> deviations;
};

}  // namespace tensorblame
