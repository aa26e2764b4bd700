#pragma once

#include <functional>
#include <map>
#include <set>
#include <span>
#include <vector>

#include "analysis/core/precision_policy.h"
#include "analysis/inputs/inputs.h"
#include "analysis/inputs/slots.h"
#include "graph/dependence.h"
#include "numerics/tensor_sample.h"

namespace tensorblame::input_search {

using ValueMap = std::map<ValueId, Value>;
using NodeIds = std::vector<NodeId>;  // in topological order

// The operands that a backward traversal follows.
enum class Operands : uint8_t {
  activations,
  elements,  // those whose elements determine the result: not a reshape's sizes, or the tensor of a shape reader
  all,       // those that an evaluation needs
};

// The parts of the model inputs that a set of nodes reads.
struct InputDependence {
  std::set<size_t> slots;  // the inputs whose elements are read
  bool reads_shapes = false;
};

// What the comparison of the first sample established about one graph. Any member may be empty.
struct GraphFacts {
  std::span<const TensorSample> samples;  // indexed by value
  std::span<const double> noise;          // see ConstantPairs
  KnownValues substitutes;                // values that replace constants in exact runs
  FusedActivationMap activations;
};

// Traverses and evaluates parts of one graph, with the shapes of the first sample.
class SearchGraph {
 public:
  // `graph` is model `model_index` of `slots`, or a graph with the same value ids.
  SearchGraph(const Graph& graph, size_t model_index, std::span<const inputs::InputSlot> slots,
              const Sample& first_sample, GraphFacts facts = {});
  SearchGraph(const SearchGraph&) = delete;
  SearchGraph& operator=(const SearchGraph&) = delete;

  const Graph& graph() const { return graph_; }
  const Node& node(NodeId id) const { return graph_.nodes[id]; }
  const std::vector<ValueCategory>& categories() const { return categories_; }
  const std::map<ValueId, size_t>& input_slots() const { return input_slots_; }
  bool is_cache_input(ValueId id) const { return cache_inputs_.contains(id); }  // or a recurrent state
  bool is_activation(ValueId id) const { return categories_[id] == ValueCategory::activation; }
  bool depends_on_inputs(ValueId id) const { return id != kNoValue && categories_[id] > ValueCategory::weight; }
  bool is_substituted(ValueId id) const { return substitutes_.contains(id); }
  ValueCategory get_output_category(const Node& node) const;
  // Returns true for a contraction of several operands that depend on the inputs, as in attention.
  bool contracts_activations(const Node& node) const;
  PrecisionConfig get_precision_config(NodeId id) const { return precision_policy_(id); }
  // Returns kNoNode for inputs, constants and substituted values.
  NodeId get_producer(ValueId id) const { return is_substituted(id) ? kNoNode : graph_.values[id].producer; }
  // Returns the constant or its substitute, or an empty tensor for any other value.
  const Tensor& get_constant(ValueId id) const;
  // Returns null unless `id` is an activation that the first sample computed.
  const TensorSample* find_sample(ValueId id) const;

  // Returns the ancestors of `roots` up to the values for which `is_boundary` is true, which may include roots.
  NodeIds collect_nodes(const std::vector<ValueId>& roots, Operands operands,
                        const std::function<bool(ValueId)>& is_boundary = {}) const;
  InputDependence find_dependence(const NodeIds& nodes) const;
  // Returns the largest relative error that the unmatched constants of `nodes` may have.
  double get_constant_noise(const NodeIds& nodes) const;
  // Estimates the cost of `nodes` on inputs with `size_ratio` times the elements of the first sample.
  double estimate_cost(const NodeIds& nodes, double size_ratio = 1) const;

  // Returns the model inputs of `sample`.
  ValueMap bind_sample(const Sample& sample) const;
  // Runs `nodes` in exact mode on `values`, and returns `results`. `reads_first_sample` states that the inputs which
  // are not activations have the values of the first sample. Throws Error if an activation changes its shape,
  // unless `allows_other_shapes`.
  std::vector<Value> evaluate_nodes(const NodeIds& nodes, ValueMap values, const std::vector<ValueId>& results,
                                    bool reads_first_sample, bool allows_other_shapes = false);
  // Returns the value of `id` on the first sample, or an empty tensor if it is an activation or cannot be computed.
  Tensor evaluate_auxiliary_value(ValueId id);

 private:
  Value find_value(ValueId id, const ValueMap& values) const;
  std::vector<Value> run_region_node(NodeId id, const ValueMap& values) const;
  void validate_output_shapes(NodeId id, std::span<const Value> outputs) const;
  double estimate_node_cost(const Node& node, double size_ratio) const;

  const Graph& graph_;
  size_t model_index_;
  const Sample& first_sample_;
  GraphFacts facts_;
  std::vector<ValueCategory> categories_;
  PrecisionPolicy precision_policy_;
  std::map<ValueId, size_t> input_slots_;
  std::set<ValueId> cache_inputs_;
  ValueMap substitutes_;
  ValueMap cached_values_;  // literal and structural values on the first sample
  std::vector<bool> is_node_cached_;
};

struct SearchGraphs {
  SearchGraph reference;
  SearchGraph candidate;
};

}  // namespace tensorblame::input_search
