#include "analysis/profile/graph_neighbourhood.h"

#include <fmt/format.h>

#include <algorithm>
#include <set>
#include <utility>

#include "kernels/convert.h"

namespace tensorblame {
namespace {

using Nodes = std::set<NodeId>;

// Omits attributes that repeat the operator type or refer to an input.
std::vector<std::string> format_short_attributes(const Node& node) {
  constexpr size_t kMaxAttributeLength = 24;
  std::vector<std::string> texts;
  for (const Attribute& attribute : node.attributes) {
    std::string text;
    if (const auto* integer = std::get_if<int64_t>(&attribute.value)) text = std::to_string(*integer);
    if (const auto* real = std::get_if<double>(&attribute.value)) text = fmt::format("{:.4g}", *real);
    if (const auto* string_value = std::get_if<std::string>(&attribute.value);
        string_value != nullptr && *string_value != node.op_type && !string_value->starts_with("input "))
      text = string_value->substr(0, kMaxAttributeLength + 1);
    if (const auto* list = std::get_if<Shape>(&attribute.value);
        list != nullptr && list->size() < kMaxAttributeLength) {
      text = fmt::format("[{}]", fmt::join(*list, ","));
    }
    if (!text.empty() && text.size() <= kMaxAttributeLength) texts.push_back(attribute.name + '=' + text);
  }
  return texts;
}

// Returns the name and the value or shape of the constant that `id` is a view or a conversion of, if there is one.
std::optional<std::string> format_constant_operand(const Graph& graph, ValueId id) {
  while (id != kNoValue && !graph.values[id].constant) {
    const NodeId producer = graph.values[id].producer;
    if (producer == kNoNode) return std::nullopt;
    const Node& node = graph.nodes[producer];
    if (node.inputs.empty() || !node.has_trait(kAlias | kDataMovement | kDequantises)) return std::nullopt;
    id = node.inputs.front();
  }
  if (id == kNoValue) return std::nullopt;
  const ValueInfo& value = graph.values[id];
  return value.constant.count() == 1 ? fmt::format("{}={:.4g}", value.name, to_float(value.constant))
                                     : fmt::format("{} {}", value.name, to_string(value.constant.shape()));
}

// Traverses activations only, because shape computations would dominate the diagram.
class NeighbourhoodBuilder {
 public:
  explicit NeighbourhoodBuilder(const Graph& graph) : graph_(graph), categories_(categorise_values(graph)) {}

  Nodes find_by_names(const std::vector<std::string>& names) const {
    Nodes nodes;
    for (NodeId id = 0; id < std::ssize(graph_.nodes); ++id) {
      if (std::ranges::count(names, graph_.nodes[id].name) > 0) nodes.insert(id);
    }
    return nodes;
  }

  Nodes collect_neighbours(const Nodes& seed_nodes) const {
    constexpr int kMaxDepth = 2;
    constexpr size_t kMaxNodeCount = 10;
    Nodes nodes = seed_nodes;
    Nodes upstream = seed_nodes;
    Nodes downstream = seed_nodes;
    const auto expand_frontier = [&](Nodes& frontier,
                                     std::vector<NodeId> (NeighbourhoodBuilder::*get_adjacent)(NodeId) const) {
      for (const NodeId id : std::exchange(frontier, {})) {
        for (const NodeId neighbour : (this->*get_adjacent)(id)) {
          if (nodes.size() < kMaxNodeCount && nodes.insert(neighbour).second) frontier.insert(neighbour);
        }
      }
    };
    for (int depth = 0; depth < kMaxDepth; ++depth) {
      expand_frontier(upstream, &NeighbourhoodBuilder::get_producers);
      expand_frontier(downstream, &NeighbourhoodBuilder::get_consumers);
    }
    return nodes;
  }

  // Adds the nodes on short paths between members of `nodes`.
  void add_connecting_nodes(Nodes& nodes) const {
    constexpr int kMaxPathLength = 3;
    constexpr size_t kMaxNodeCount = 18;
    for (const NodeId id : Nodes(nodes)) {
      for (const NodeId producer : get_producers(id)) {
        if (nodes.size() < kMaxNodeCount) add_path_to_set(producer, kMaxPathLength, nodes);
      }
    }
  }

  NearbyNode describe_node(NodeId id, const Nodes& faulty_nodes) const {
    constexpr size_t kMaxInputCount = 32;
    const Node& node = graph_.nodes[id];
    NearbyNode description{.name = node.name,
                           .op_type = node.op_type,
                           .attributes = format_short_attributes(node),
                           .is_blamed = faulty_nodes.contains(id)};
    for (const ValueId input : node.inputs) {
      if (input == kNoValue || description.inputs.size() == kMaxInputCount) continue;
      const ValueInfo& value = graph_.values[input];
      description.inputs.push_back(value.producer == kNoNode ? value.name : graph_.nodes[value.producer].name);
      if (categories_[input] == ValueCategory::activation) continue;
      if (auto constant = format_constant_operand(graph_, input)) description.constants.push_back(*std::move(constant));
    }
    return description;
  }

 private:
  bool add_path_to_set(NodeId id, int remaining_depth, Nodes& nodes) const {
    if (nodes.contains(id)) return true;
    const auto reaches_set = [&](NodeId producer) { return add_path_to_set(producer, remaining_depth - 1, nodes); };
    return remaining_depth > 0 && std::ranges::any_of(get_producers(id), reaches_set) && nodes.insert(id).second;
  }

  std::vector<NodeId> get_producers(NodeId id) const {
    std::vector<NodeId> node_ids;
    for (const ValueId input : graph_.nodes[id].inputs) {
      if (input != kNoValue && categories_[input] == ValueCategory::activation &&
          graph_.values[input].producer != kNoNode) {
        node_ids.push_back(graph_.values[input].producer);
      }
    }
    return node_ids;
  }

  std::vector<NodeId> get_consumers(NodeId id) const {
    std::vector<NodeId> node_ids;
    for (const ValueId output : graph_.nodes[id].outputs) {
      if (output == kNoValue) continue;
      for (const NodeId consumer : graph_.values[output].consumers) {
        if (!graph_.nodes[consumer].has_trait(kReadsShape)) node_ids.push_back(consumer);
      }
    }
    return node_ids;
  }

  const Graph& graph_;
  std::vector<ValueCategory> categories_;
};

}  // namespace

void add_neighbourhoods(std::span<Finding> findings, const Graph& candidate, const Profiler& profiler,
                        const Graph& reference, std::span<const ValueId> matched_values) {
  constexpr size_t kMaxFindingCount = 100;
  if (findings.empty()) return;
  const NeighbourhoodBuilder candidate_builder(candidate);
  const NeighbourhoodBuilder reference_builder(reference);
  for (Finding& finding : findings.first(std::min(findings.size(), kMaxFindingCount))) {
    const Nodes candidate_faulty =
        finding.in_reference ? Nodes() : candidate_builder.find_by_names(finding.place.nodes);
    const Nodes reference_faulty =
        reference_builder.find_by_names(finding.in_reference ? finding.place.nodes : finding.place.reference_nodes);
    Nodes reference_nodes = reference_builder.collect_neighbours(reference_faulty);
    for (const NodeId id : candidate_builder.collect_neighbours(candidate_faulty)) {
      NearbyNode& node =
          finding.neighbourhood.candidate.emplace_back(candidate_builder.describe_node(id, candidate_faulty));
      for (const ValueId output : candidate.nodes[id].outputs) {
        if (output == kNoValue || output >= std::ssize(matched_values) || matched_values[output] == kNoValue) continue;
        if (matched_values[output] >= std::ssize(reference.values))
          continue;  // an intermediate value of a decomposed reference node
        const NodeId matched_node = reference.values[matched_values[output]].producer;
        if (matched_node == kNoNode || node.differs) continue;
        reference_nodes.insert(matched_node);
        node.partner = reference.nodes[matched_node].name;
        node.differs = profiler.is_faulty(output);
      }
    }
    reference_builder.add_connecting_nodes(reference_nodes);
    for (const NodeId id : reference_nodes)
      finding.neighbourhood.reference.push_back(reference_builder.describe_node(id, reference_faulty));
  }
}

}  // namespace tensorblame
