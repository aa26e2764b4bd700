#include "graph/subgraph.h"

#include <algorithm>
#include <unordered_map>

namespace tensorblame {

ExtractedSubgraph extract_subgraph(const Graph& source_graph, std::span<const NodeId> nodes,
                                   std::span<const ValueId> outputs,
                                   const std::function<std::optional<TensorType>(ValueId)>& get_tensor_type,
                                   const std::function<Tensor(ValueId)>& get_literal) {
  ExtractedSubgraph subgraph{.graph = source_graph.copy_metadata()};
  std::unordered_map<ValueId, ValueId> copied_ids = {{kNoValue, kNoValue}};
  const auto copy_value = [&](ValueId id) {
    if (id == kNoValue) return kNoValue;
    ValueInfo value{.name = source_graph.values[id].name,
                    .type = source_graph.values[id].type,
                    .constant = source_graph.values[id].constant};
    if (const std::optional<TensorType> tensor_type = get_tensor_type(id)) {
      value.type = tensor_type->type;
      value.shape.emplace();
      for (const int64_t size : tensor_type->shape) value.shape->push_back({size});
    }
    return copied_ids[id] = subgraph.graph.add_value(std::move(value));
  };
  const auto map_input = [&](ValueId id) {
    if (const auto existing = copied_ids.find(id); existing != copied_ids.end()) return existing->second;
    const ValueId copied_id = copy_value(id);
    Tensor& constant = subgraph.graph.values[copied_id].constant;
    if (!constant) constant = get_literal(id);
    if (!constant) {
      subgraph.inputs.push_back(id);
      subgraph.graph.inputs.push_back(copied_id);
    }
    return copied_id;
  };
  for (const NodeId id : nodes) {
    Node node = source_graph.nodes[id];
    std::ranges::transform(node.inputs, node.inputs.begin(), map_input);
    std::ranges::transform(node.outputs, node.outputs.begin(), copy_value);
    subgraph.graph.nodes.push_back(std::move(node));
  }
  subgraph.outputs.assign(outputs.begin(), outputs.end());
  for (const ValueId id : outputs) subgraph.graph.outputs.push_back(copied_ids.at(id));
  subgraph.graph.link_nodes();
  return subgraph;
}

}  // namespace tensorblame
