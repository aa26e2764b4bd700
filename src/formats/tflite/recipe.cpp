#include "formats/tflite/recipe.h"

#include <nlohmann/json.hpp>

#include "formats/tflite/composites.h"
#include "formats/tflite/quantisation.h"

namespace tensorblame::tflite {
namespace {

// Returns a Python regular expression for the scope of an operator, which is its output names, each followed by ';'.
std::string make_scope_pattern(std::string_view first_output_name) {
  std::string pattern = "^";
  for (const char character : first_output_name) {
    if (std::string_view(R"(\.^$*+?{}[]|())").find(character) != std::string_view::npos) pattern += '\\';
    pattern += character;
  }
  return pattern + ';';
}

// Marks the consumers of `id`, and those after data movement, which has the quantiser of its input.
void mark_consumers(const Graph& graph, ValueId id, std::vector<bool>& is_excluded) {
  std::set<NodeId> pending_nodes(graph.values[id].consumers.begin(), graph.values[id].consumers.end());
  while (!pending_nodes.empty()) {
    const NodeId consumer = pending_nodes.extract(pending_nodes.begin()).value();
    is_excluded[consumer] = true;
    if (!graph.nodes[consumer].has_trait(kDataMovement)) continue;
    for (const ValueId output : graph.nodes[consumer].outputs)
      pending_nodes.insert(graph.values[output].consumers.begin(), graph.values[output].consumers.end());
  }
}

}  // namespace

std::string render_exclusion_recipe(const Graph& model, const std::set<std::string>& node_names) {
  const Graph graph = inline_composites(model);
  std::vector<bool> is_excluded(graph.nodes.size());
  for (ValueId id = 0; id < std::ssize(graph.values); ++id) {
    const ValueInfo& value = graph.values[id];
    const bool is_computed = value.producer != kNoNode;
    if (value.constant || !node_names.contains(is_computed ? graph.nodes[value.producer].name : value.name)) continue;
    if (is_computed) is_excluded[value.producer] = true;
    if (find_value_quantisation(graph, id)) mark_consumers(graph, id, is_excluded);
  }
  nlohmann::ordered_json recipe = nlohmann::ordered_json::array();
  for (size_t id = 0; id < graph.nodes.size(); ++id) {
    const Node& node = graph.nodes[id];
    if (!is_excluded[id] || node.op_type == kQuantiser.name || node.op_type == kDequantiser.name) continue;
    recipe.push_back({{"regex", make_scope_pattern(node.name)}, {"operation", "*"}, {"algorithm_key", "no_quantize"}});
  }
  return recipe.dump(2, ' ', false, nlohmann::json::error_handler_t::replace) + '\n';
}

}  // namespace tensorblame::tflite
