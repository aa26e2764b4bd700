#include "analysis/pipelines/random_streams.h"

#include <algorithm>
#include <map>
#include <tuple>
#include <vector>

#include "graph/dependence.h"

namespace tensorblame {
namespace {

// The dataflow position of a value: the numbers of contractions and of nodes on the longest path to an output, and the
// index of the input at which that path starts. Reordering independent nodes preserves it.
using DataflowPosition = std::tuple<int, int, size_t>;

// Returns the random nodes that the outputs depend on, in order of dataflow position.
std::vector<Node*> list_random_nodes(Graph& graph) {
  const std::vector<bool> is_required =
      find_required_nodes(graph, graph.outputs, std::vector<bool>(graph.values.size()));
  std::vector<DataflowPosition> value_positions(graph.values.size());
  for (size_t index = 0; index < graph.outputs.size(); ++index) value_positions[graph.outputs[index]] = {0, 0, index};
  std::multimap<DataflowPosition, Node*> nodes_by_position;
  for (auto id = std::ssize(graph.nodes) - 1; id >= 0; --id) {
    if (!is_required[id]) continue;
    Node& node = graph.nodes[id];
    DataflowPosition position;
    for (const ValueId output : node.outputs) {
      if (output != kNoValue) position = std::max(position, value_positions[output]);
    }
    if (node.random_stream) nodes_by_position.emplace(position, &node);
    const auto [contraction_count, node_count, consumer_index] = position;
    for (size_t index = 0; index < node.inputs.size(); ++index) {
      if (node.inputs[index] == kNoValue) continue;
      const DataflowPosition next_position(contraction_count + (node.has_trait(kContraction) ? 1 : 0), node_count + 1,
                                           index);
      DataflowPosition& input_position = value_positions[node.inputs[index]];
      input_position = std::max(input_position, node.has_trait(kAlias) ? position : next_position);
    }
  }
  std::vector<Node*> nodes;
  nodes.reserve(nodes_by_position.size());
  for (const auto& [position, node] : nodes_by_position) nodes.push_back(node);
  return nodes;
}

}  // namespace

void share_random_streams(Graph& reference, Graph& candidate) {
  const auto is_random = [](const Node& node) { return node.random_stream.has_value(); };
  if (std::ranges::none_of(reference.nodes, is_random) && std::ranges::none_of(candidate.nodes, is_random)) return;
  std::vector<Node*> reference_nodes = list_random_nodes(reference);
  std::vector<Node*> candidate_nodes = list_random_nodes(candidate);
  // A tool that preserved every name also preserved the nodes' identities, although it may have fused their consumers.
  if (std::ranges::is_permutation(reference_nodes, candidate_nodes, {}, &Node::name, &Node::name)) {
    std::ranges::sort(reference_nodes, {}, &Node::name);
    std::ranges::sort(candidate_nodes, {}, &Node::name);
  }
  for (const std::vector<Node*>* nodes : {&reference_nodes, &candidate_nodes}) {
    for (size_t index = 0; index < nodes->size(); ++index) (*nodes)[index]->random_stream = index;
  }
}

}  // namespace tensorblame
