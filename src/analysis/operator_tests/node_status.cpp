#include "analysis/operator_tests/node_status.h"

#include <algorithm>
#include <string_view>
#include <unordered_map>
#include <unordered_set>

#include "graph/dependence.h"

namespace tensorblame {
namespace {

// Matches nodes by name: optimisers preserve the names of unchanged nodes and most names of remaining tensors.
std::vector<bool> find_removed_nodes(const Graph& model, const Graph& optimised_graph) {
  std::unordered_set<std::string_view> retained_node_names;
  std::unordered_map<std::string_view, const Node*> producers;
  for (const Node& node : optimised_graph.nodes) {
    retained_node_names.insert(node.name);
    for (const ValueId id : node.outputs) {
      if (id != kNoValue) producers[optimised_graph.values[id].name] = &node;
    }
  }
  const std::vector<ValueCategory> categories = categorise_values(model);
  std::vector<bool> is_node_removed;
  for (const Node& node : model.nodes) {
    const auto is_still_produced = [&](ValueId id) {
      const auto producer = id == kNoValue ? producers.end() : producers.find(model.values[id].name);
      // When an Identity is removed, its producer inherits the output name.
      return producer != producers.end() && (!node.has_trait(kAlias) || producer->second->op_type == node.op_type);
    };
    const bool is_present = (retained_node_names.contains(node.name) && !producers.contains(node.name)) ||
                            std::ranges::any_of(node.outputs, is_still_produced);
    // Arithmetic on activations cannot be eliminated, so a missing node was fused into another kernel.
    const bool is_fused = produces_activation(node, categories) && !node.has_trait(kAlias) &&
                          (node.has_trait(kGather) || !node.has_trait(kDataMovement));
    is_node_removed.push_back(!is_present && !is_fused);
  }
  return is_node_removed;
}

}  // namespace

std::vector<CompilationStatus> get_compilation_statuses(const Graph& model, const CompilationInfo& compilation_info) {
  const std::vector<bool> is_node_removed = compilation_info.optimised_graph
                                                ? find_removed_nodes(model, *compilation_info.optimised_graph)
                                                : std::vector<bool>(model.nodes.size());
  std::vector<CompilationStatus> statuses;
  for (size_t id = 0; id < model.nodes.size(); ++id) {
    const auto reported_status = compilation_info.node_statuses.find(model.nodes[id].name);
    statuses.push_back(is_node_removed[id] ? CompilationStatus::removed
                                           : (reported_status != compilation_info.node_statuses.end()
                                                  ? reported_status->second
                                                  : compilation_info.default_status));
  }
  return statuses;
}

}  // namespace tensorblame
