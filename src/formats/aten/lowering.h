#pragma once

#include <span>
#include <string>
#include <unordered_map>
#include <vector>

#include "formats/aten/functionaliser.h"
#include "formats/aten/program.h"

namespace tensorblame::aten {

// Lowers the FX nodes of a program to the nodes of one graph.
class Lowering {
 public:
  Lowering(Graph& graph, GraphNames& names) : graph_(graph), names_(names), functionaliser_(graph, names) {}

  Functionaliser& functionaliser() { return functionaliser_; }
  // Lowers `fx_graph`, with one value of `inputs` for each of its inputs. Returns its outputs, with kNoValue for None.
  std::vector<ValueId> lower_graph(const FxGraph& fx_graph, std::span<const ValueId> inputs);
  // Adds an unsupported node that produces `value`. Its consumers are unchecked, and the other nodes can still run.
  ValueId add_unsupported_value(ValueInfo value, std::string reason);
  // Appends `id` to the graph's outputs. It takes `name` unless that is empty or in use, or the value has its own.
  void add_graph_output(ValueId id, const std::string& name);

 private:
  using Handle = Functionaliser::Handle;
  using Handles = std::vector<std::optional<Handle>>;

  struct Scope {
    const FxGraph& fx_graph;
    bool is_autocast_enabled = false;
    std::unordered_map<std::string, Handle> handles;

    const TensorMeta* find_meta(const std::string& name) const;
  };

  Handles lower_body(const FxGraph& fx_graph, const Handles& inputs, bool is_autocast_enabled);
  std::optional<Handle> resolve_operand(const Scope& scope, const Operand& operand);
  Handles resolve_operands(const Scope& scope, std::span<const FxArgument> inputs);
  std::vector<Argument> resolve_arguments(const Scope& scope, const FxNode& fx_node, const TensorMeta* result);
  NodeId emit_node(Scope& scope, const FxNode& fx_node, Node node);

  void lower_call(Scope& scope, const FxNode& fx_node);
  void register_output_views(Scope& scope, const FxNode& fx_node, NodeId id);
  void update_running_statistics(const Scope& scope, const FxNode& fx_node, const TensorMeta* input, NodeId norm_node);
  std::string permute_to_memory_order(const FxNode& fx_node, const TensorMeta* meta, Argument& argument,
                                      Handle& handle);
  void insert_autocasts(const FxNode& fx_node, const Node& node, const TensorMeta* result,
                        std::vector<Argument>& arguments);
  void mark_inputs_mutated(const Scope& scope, const FxNode& fx_node, NodeId id);

  bool try_inline_subgraph(Scope& scope, const FxNode& fx_node);
  bool try_lower_control_flow(Scope& scope, const FxNode& fx_node);
  std::shared_ptr<const Graph> lower_subgraph(const FxNode& fx_node, const FxArgument& fx_argument, size_t input_count);

  Graph& graph_;
  GraphNames& names_;
  Functionaliser functionaliser_;
};

ValueInfo make_value_info(const std::string& name, const TensorMeta* meta);
// Removes unused node outputs and links `graph`, whose outputs must be set.
void finalise_graph(Graph& graph);

}  // namespace tensorblame::aten
