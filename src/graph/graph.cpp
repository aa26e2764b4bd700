#include "graph/graph.h"

#include <algorithm>
#include <functional>
#include <queue>

#include "support/fail.h"

namespace tensorblame {
namespace {

void link_values(Graph& graph) {
  std::vector<bool> has_source(graph.values.size());
  for (size_t id = 0; id < graph.values.size(); ++id) {
    graph.values[id].producer = kNoNode;
    graph.values[id].consumers.clear();
    has_source[id] = static_cast<bool>(graph.values[id].constant);
  }
  for (const ValueId id : graph.inputs) has_source[id] = true;
  for (NodeId id = 0; id < std::ssize(graph.nodes); ++id) {
    for (const ValueId output : graph.nodes[id].outputs) {
      if (output == kNoValue) continue;
      if (has_source[output]) {
        fail("{}: writes \"{}\", which already has a value; give each tensor its own name",
             format_node_label(graph, graph.nodes[id]), graph.values[output].name);
      }
      has_source[output] = true;
      graph.values[output].producer = id;
    }
  }
  for (NodeId id = 0; id < std::ssize(graph.nodes); ++id) {
    for (const ValueId input : graph.nodes[id].inputs) {
      if (input == kNoValue) continue;
      ValueInfo& value = graph.values[input];
      if (!has_source[input]) {
        fail("{}: reads \"{}\", which nothing produces; export the model again",
             format_node_label(graph, graph.nodes[id]), value.name);
      }
      if (value.consumers.empty() || value.consumers.back() != id) value.consumers.push_back(id);
    }
  }
  for (const ValueId id : graph.outputs) {
    if (!has_source[id]) {
      fail("{}: nothing produces the output \"{}\"; export the model again", graph.source, graph.values[id].name);
    }
  }
}

std::vector<NodeId> sort_topologically(const Graph& graph) {
  std::vector<int> in_degrees(graph.nodes.size());
  for (const ValueInfo& value : graph.values) {
    if (value.producer == kNoNode) continue;
    for (const NodeId consumer : value.consumers) ++in_degrees[consumer];
  }
  std::priority_queue<NodeId, std::vector<NodeId>, std::greater<>> ready_queue;
  for (NodeId id = 0; id < std::ssize(graph.nodes); ++id) {
    if (in_degrees[id] == 0) ready_queue.push(id);
  }
  std::vector<NodeId> order;
  while (!ready_queue.empty()) {
    order.push_back(ready_queue.top());
    ready_queue.pop();
    for (const ValueId output : graph.nodes[order.back()].outputs) {
      if (output == kNoValue) continue;
      for (const NodeId consumer : graph.values[output].consumers) {
        if (--in_degrees[consumer] == 0) ready_queue.push(consumer);
      }
    }
  }
  if (order.size() < graph.nodes.size()) {
    const auto blocked_node =
        std::ranges::find_if(in_degrees, [](int count) { return count > 0; }) - in_degrees.begin();
    fail("{}: depends on a cycle of nodes; export the model again",
         format_node_label(graph, graph.nodes[blocked_node]));
  }
  return order;
}

}  // namespace

Graph Graph::copy_metadata() const {
  return {.model_format = model_format,
          .source = source,
          .opsets = opsets,
          .format = format,
          .weight_files = weight_files,
          .has_ordered_outputs = has_ordered_outputs};
}

ValueId Graph::add_value(ValueInfo value) {
  values.push_back(std::move(value));
  return static_cast<ValueId>(values.size() - 1);
}

void Graph::link_nodes() {
  link_values(*this);
  const std::vector<NodeId> order = sort_topologically(*this);
  if (std::ranges::is_sorted(order)) return;
  std::vector<Node> sorted_nodes;
  sorted_nodes.reserve(order.size());
  for (const NodeId id : order) sorted_nodes.push_back(std::move(nodes[id]));
  nodes = std::move(sorted_nodes);
  link_values(*this);
}

ValueId Graph::find_value(std::string_view name) const {
  const auto value = std::ranges::find(values, name, &ValueInfo::name);
  if (value != values.end()) return static_cast<ValueId>(value - values.begin());
  const auto node = std::ranges::find(nodes, name, &Node::name);
  return node == nodes.end() || node->outputs.empty() ? kNoValue : node->outputs.front();
}

std::string format_node_label(const Graph& graph, const Node& node) {
  return fmt::format("{}: {} \"{}\"", graph.source, node.op_type, node.name);
}

}  // namespace tensorblame
