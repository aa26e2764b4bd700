#include "graph/region.h"

namespace tensorblame {

std::set<NodeId> find_ancestor_nodes(const Graph& graph, std::vector<ValueId> values,
                                     const std::function<bool(ValueId)>& is_boundary) {
  std::set<NodeId> nodes;
  while (!values.empty()) {
    const ValueId id = values.back();
    values.pop_back();
    if (id == kNoValue || is_boundary(id)) continue;
    const NodeId producer = graph.values[id].producer;
    if (producer == kNoNode || !nodes.insert(producer).second) continue;
    values.insert(values.end(), graph.nodes[producer].inputs.begin(), graph.nodes[producer].inputs.end());
  }
  return nodes;
}

}  // namespace tensorblame
