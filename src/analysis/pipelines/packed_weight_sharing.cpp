#include "analysis/pipelines/packed_weight_sharing.h"

#include <algorithm>

#include "executor/executor.h"

namespace tensorblame {
namespace {

bool is_packed_weight_view(const Graph& model, const Node& node) {
  const auto is_constant = [&](ValueId id) { return id != kNoValue && model.values[id].constant; };
  if (node.op == nullptr || !node.has_trait(kAlias) || node.outputs.size() != 1 || node.outputs[0] == kNoValue ||
      !std::ranges::all_of(node.inputs, is_constant))
    return false;
  return std::ranges::any_of(model.values[node.outputs[0]].consumers, [&](NodeId id) {
    const Node& consumer = model.nodes[id];
    return consumer.is_packed_input(std::ranges::find(consumer.inputs, node.outputs[0]) - consumer.inputs.begin());
  });
}

}  // namespace

std::optional<Graph> separate_packed_weights(const Graph& model) {
  const auto is_view = [&](const Node& node) { return is_packed_weight_view(model, node); };
  if (std::ranges::none_of(model.nodes, is_view)) return std::nullopt;
  Graph result = model;
  for (const Node& node : model.nodes) {
    if (!is_view(node)) continue;
    const ValueId id = node.outputs[0];
    result.values[id].constant = GraphExecution(model, {}, {id}, {make_declared_policy()}).take_value(id).tensor;
  }
  std::erase_if(result.nodes, is_view);
  result.link_nodes();
  return result;
}

}  // namespace tensorblame
