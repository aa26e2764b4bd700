#include "graph/dependence.h"

#include <algorithm>

namespace tensorblame {
namespace {

ValueCategory categorise_constant(const Tensor& constant) {
  const bool is_index_type = constant.type() == DType::i64 || constant.type() == DType::boolean;
  return constant.count() > kMaxLiteralElementCount && !is_index_type ? ValueCategory::weight : ValueCategory::literal;
}

ValueCategory categorise_outputs(const Node& node, const std::vector<ValueCategory>& categories) {
  if (node.has_trait(kRandom)) return ValueCategory::activation;
  ValueCategory max_category = ValueCategory::literal;
  bool reads_weight = false;
  for (const ValueId input : node.inputs) {
    if (input == kNoValue) continue;
    max_category = std::max(max_category, categories[input]);
    reads_weight |= categories[input] == ValueCategory::weight;
  }
  if (node.has_trait(kReadsShape))
    return max_category <= ValueCategory::weight ? ValueCategory::literal : ValueCategory::structural;
  return max_category == ValueCategory::structural && reads_weight ? ValueCategory::activation : max_category;
}

}  // namespace

std::vector<ValueCategory> categorise_values(const Graph& graph) {
  std::vector<ValueCategory> categories(graph.values.size(), ValueCategory::literal);
  for (size_t id = 0; id < graph.values.size(); ++id) {
    if (const Tensor& constant = graph.values[id].constant) categories[id] = categorise_constant(constant);
  }
  for (const ValueId id : graph.inputs) {
    const std::optional<DType> type = graph.values[id].type;
    const bool is_index_type = type == DType::i64 || type == DType::i32 || type == DType::boolean;
    categories[id] = is_index_type ? ValueCategory::structural : ValueCategory::activation;
  }
  for (const Node& node : graph.nodes) {
    const ValueCategory output_category = categorise_outputs(node, categories);
    for (const ValueId output : node.outputs) {
      if (output != kNoValue) categories[output] = output_category;
    }
  }
  return categories;
}

bool produces_activation(const Node& node, const std::vector<ValueCategory>& categories) {
  return std::ranges::any_of(node.outputs,
                             [&](ValueId id) { return id != kNoValue && categories[id] == ValueCategory::activation; });
}

std::vector<bool> find_index_computation_nodes(const Graph& graph) {
  const std::vector<ValueCategory> categories = categorise_values(graph);
  std::vector<bool> is_marked(graph.nodes.size());
  for (auto id = static_cast<NodeId>(graph.nodes.size()) - 1; id >= 0; --id) {
    const Node& node = graph.nodes[id];
    const ValueCategory output_category = categorise_outputs(node, categories);
    const bool is_activation_independent =
        output_category == ValueCategory::literal || output_category == ValueCategory::structural;
    if (!is_activation_independent || node.has_trait(kReadsShape) || !(is_marked[id] || node.has_trait(kDiscontinuous)))
      continue;
    for (const ValueId input : node.inputs) {
      if (input != kNoValue && graph.values[input].producer != kNoNode) is_marked[graph.values[input].producer] = true;
    }
  }
  return is_marked;
}

std::vector<bool> find_required_nodes(const Graph& graph, const std::vector<ValueId>& requested_values,
                                      const std::vector<bool>& is_known) {
  std::vector<bool> is_required(graph.nodes.size());
  const auto require_producer = [&](ValueId id) {
    if (id != kNoValue && !is_known[id] && graph.values[id].producer != kNoNode)
      is_required[graph.values[id].producer] = true;
  };
  std::ranges::for_each(requested_values, require_producer);
  for (size_t id = graph.nodes.size(); id-- > 0;) {
    if (is_required[id]) std::ranges::for_each(graph.nodes[id].inputs, require_producer);
  }
  return is_required;
}

}  // namespace tensorblame
