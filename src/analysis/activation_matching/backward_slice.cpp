#include "analysis/activation_matching/backward_slice.h"

#include <map>

#include "graph/region.h"
#include "kernels/convert.h"

namespace tensorblame {

Tensor BackwardSlice::evaluate() const {
  const RunOptions options{.precision_policy = [&](NodeId id) { return precision_config[id]; }};
  return flatten_value(run_graph(graph, KnownValues(), options).front());
}

std::vector<NodeId> BackwardSlice::get_compute_nodes() const {
  std::vector<NodeId> ids;
  for (NodeId id = 0; id < std::ssize(graph.nodes); ++id) {
    if (!is_value_preserving(graph.nodes[id])) ids.push_back(id);
  }
  return ids;
}

BackwardSlice extract_backward_slice(IncrementalExecutor& executor, ValueId output,
                                     const std::function<bool(ValueId)>& is_boundary) {
  const Graph& source_graph = executor.graph();
  BackwardSlice slice{.graph = source_graph.copy_metadata()};
  std::map<ValueId, ValueId> copied_ids = {{kNoValue, kNoValue}};
  const auto get_or_copy_value = [&](ValueId id) {
    const auto [entry, is_new] = copied_ids.try_emplace(id);
    if (is_new) {
      entry->second = slice.graph.add_value({.name = source_graph.values[id].name});
      slice.source_values.push_back(id);
    }
    return entry->second;
  };

  std::set<ValueId> boundary;
  const std::set<NodeId> nodes = find_ancestor_nodes(source_graph, {output}, [&](ValueId id) {
    const bool is_slice_input = executor.producer(id) == kNoNode || executor.producer_node(id).has_trait(kReadsShape) ||
                                (is_boundary(id) && executor.get_tensor(id));
    if (is_slice_input) boundary.insert(id);
    return is_slice_input;
  });
  for (const ValueId id : boundary) {
    const ValueId copy = get_or_copy_value(id);
    slice.graph.values[copy].constant = flatten_value(executor.get_value(id));
  }
  for (const NodeId id : nodes) {
    Node node = source_graph.nodes[id];
    for (ValueId& input : node.inputs) input = get_or_copy_value(input);
    for (ValueId& result : node.outputs) {
      result = boundary.contains(result) ? slice.graph.add_value({}) : get_or_copy_value(result);
      slice.source_values.resize(slice.graph.values.size(), kNoValue);
    }
    slice.graph.nodes.push_back(std::move(node));
    slice.precision_config.push_back(executor.get_precision_config(id));
  }
  slice.graph.outputs = {get_or_copy_value(output)};
  slice.graph.link_nodes();
  return slice;
}

BackwardSlice extract_unpaired_slice(IncrementalExecutor& executor, ValueId output) {
  return extract_backward_slice(executor, output,
                                [&](ValueId id) { return !executor.is_activation(id) || executor.is_paired(id); });
}

}  // namespace tensorblame
