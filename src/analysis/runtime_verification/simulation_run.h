#pragma once

#include <functional>
#include <map>
#include <optional>
#include <vector>

#include "analysis/runtime_verification/node_verifier.h"
#include "graph/dependence.h"

namespace tensorblame {

// The relative magnitude of an infinitesimal perturbation: far below a float32 roundoff, and far above a float64 one.
inline constexpr double kTieBreakMagnitude = 0x1p-36;

// A graph in which every node reads the observed value of each input that was observed. Ids are preserved.
class ObservedInputGraph {
 public:
  ObservedInputGraph(const Graph& original, const Observations& observations);

  const Graph& graph() const { return graph_; }
  const KnownValues& known_values() const { return known_values_; }
  bool is_activation(ValueId id) const { return categories_[get_original_id(id)] == ValueCategory::activation; }
  bool computes_indices(NodeId id) const { return computes_indices_[id]; }
  // Returns the nodes that compute `id`, in dataflow order, and stores their observed inputs in `boundary`.
  std::vector<NodeId> collect_region(ValueId id, Observations* boundary = nullptr) const;

 private:
  ValueId get_original_id(ValueId id) const { return id < first_copy_id_ ? id : original_ids_[id - first_copy_id_]; }

  Graph graph_;
  KnownValues known_values_;
  std::vector<ValueCategory> categories_;
  std::vector<bool> computes_indices_;
  ValueId first_copy_id_;
  std::vector<ValueId> original_ids_;
};

// Precision and perturbation settings that model one possible device behaviour.
struct SimulationConfig {
  PrecisionConfig precision;
  PrecisionConfig quantiser_precision = {.mode = PrecisionConfig::Mode::declared};
  // If set, each input activation is perturbed by the larger of its unit roundoff and this value.
  std::optional<double> min_perturbation;
  // If set, each input activation is perturbed by random noise of `kTieBreakMagnitude` from this seed.
  std::optional<uint64_t> tie_break_seed;
  // If set, each floating-point input, including weights, is rounded to this precision.
  std::optional<DType> operand_format;
  RoundingOptions operand_rounding = {.limit_range = false};
  // If nonzero, seeds the perturbation and enlarges it from a roundoff to the error that any kernel is allowed.
  uint64_t region_noise_seed = 0;
  // If set, replaces each NaN in the operands.
  std::optional<double> nan_replacement;
  // Overrides `quantiser_precision.tie_offset` for single quantisers.
  std::map<NodeId, double> tie_offsets;
  // Quantises each contraction's floating-point weight to 256 levels over a range that includes zero.
  bool quantises_weights = false;
  // Quantises each row of a contraction's first operand symmetrically to 255 levels.
  bool quantises_rows = false;
};

// Lazily evaluates `requested_values` under one configuration.
class SimulationRun {
 public:
  SimulationRun(const ObservedInputGraph& observed_graph, std::vector<ValueId> requested_values,
                const SimulationConfig& config);

  // Returns the next of `requested_values`, or an empty tensor if it depends on a node that cannot run.
  Tensor next();
  const std::map<NodeId, Diagnostic>& failed_nodes() const { return failed_nodes_; }

 private:
  void restart_run();
  void transform_inputs(NodeId id, std::span<Value> inputs) const;

  const ObservedInputGraph& observed_graph_;
  std::vector<ValueId> requested_values_;
  SimulationConfig config_;
  size_t next_index_ = 0;
  std::optional<GraphExecution> run_;
  NodeId current_node_ = kNoNode;
  std::map<NodeId, Diagnostic> failed_nodes_;
  std::vector<bool> is_computable_;
};

}  // namespace tensorblame
