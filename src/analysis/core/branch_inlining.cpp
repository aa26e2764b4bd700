#include "analysis/core/branch_inlining.h"

#include <algorithm>
#include <set>
#include <utility>

#include "graph/dependence.h"
#include "kernels/convert.h"
#include "support/vector_utils.h"
#include "tensorblame/error.h"

namespace tensorblame {
namespace {

void forward_branch_result(OperatorContext& context) { context.set_output(context.input_value(0)); }

constexpr Operator kBranchResult = {"BranchResult", forward_branch_result, kAlias | kDataMovement};

// Returns null if `node` is not a conditional or cannot be inlined.
const Graph* get_selected_branch(const Node& node, const Value& condition) {
  if (!condition.tensor || condition.tensor.count() != 1) return nullptr;
  const std::string name = to_int(condition.tensor) != 0 ? "then_branch" : "else_branch";
  const auto attribute = std::ranges::find(node.attributes, name, &Attribute::name);
  const auto* branch =
      attribute == node.attributes.end() ? nullptr : std::get_if<std::shared_ptr<const Graph>>(&attribute->value);
  const bool has_matching_signature = branch != nullptr && std::ssize((*branch)->inputs) == node.capture_count &&
                                      (*branch)->outputs.size() >= node.outputs.size();
  return has_matching_signature ? branch->get() : nullptr;
}

// Adds the values of `branch` to `graph` and returns the nodes that replace `conditional`.
std::vector<Node> inline_branch(Graph& graph, const Node& conditional, const Graph& branch,
                                std::set<std::string>& names) {
  std::vector<ValueId> value_ids(branch.values.size(), kNoValue);
  for (int index = 0; index < conditional.capture_count; ++index) {
    value_ids[branch.inputs[index]] = conditional.inputs[conditional.inputs.size() - conditional.capture_count + index];
  }
  for (size_t id = 0; id < value_ids.size(); ++id) {
    if (value_ids[id] == kNoValue) value_ids[id] = graph.add_value(branch.values[id]);
  }
  const auto remap_id = [&](ValueId id) { return id == kNoValue ? kNoValue : value_ids[id]; };
  std::vector<Node> nodes = branch.nodes;
  for (Node& node : nodes) {
    std::ranges::transform(node.inputs, node.inputs.begin(), remap_id);
    std::ranges::transform(node.outputs, node.outputs.begin(), remap_id);
    if (!names.insert(node.name).second) node.name = conditional.name + "/" + node.name;
  }
  for (size_t index = 0; index < conditional.outputs.size(); ++index) {
    nodes.push_back({.name = conditional.name,
                     .op_type = conditional.op_type,
                     .scope = conditional.scope,
                     .source_line = conditional.source_line,
                     .op = &kBranchResult,
                     .traits = kBranchResult.traits,
                     .inputs = {remap_id(branch.outputs[index])},
                     .outputs = {conditional.outputs[index]}});
  }
  return nodes;
}

// Returns the selected branch of each node, or null if it is not a static conditional. Empty if there is no
// conditional.
std::vector<const Graph*> find_static_branches(const ModelInstance& instance) {
  const Graph& graph = instance.graph;
  if (std::ranges::none_of(graph.nodes, [](const Node& node) { return node.has_trait(kConditional); })) return {};
  const std::vector<ValueCategory> categories = categorise_values(graph);
  std::vector<NodeId> conditionals;
  std::vector<ValueId> conditions;
  for (NodeId id = 0; id < std::ssize(graph.nodes); ++id) {
    const Node& node = graph.nodes[id];
    if (!node.has_trait(kConditional) || std::ssize(node.inputs) <= node.capture_count || node.inputs[0] == kNoValue ||
        categories[node.inputs[0]] == ValueCategory::activation) {
      continue;
    }
    conditionals.push_back(id);
    conditions.push_back(node.inputs[0]);
  }
  std::vector<const Graph*> branches(graph.nodes.size());
  try {
    GraphExecution run(graph, instance.inputs, conditions, {instance.create_policy({})});
    for (const NodeId id : conditionals)
      branches[id] = get_selected_branch(graph.nodes[id], run.take_value(graph.nodes[id].inputs[0]));
  } catch (const Error&) {
    return {};  // the main run reports this error
  }
  return branches;
}

std::optional<ModelInstance> inline_top_level_branches(const ModelInstance& instance) {
  const std::vector<const Graph*> branches = find_static_branches(instance);
  if (std::ranges::count(branches, nullptr) == std::ssize(branches)) return std::nullopt;

  const std::vector<Node>& outer_nodes = instance.graph.nodes;
  Graph graph = instance.graph.copy_metadata();
  graph.values = instance.graph.values;
  graph.inputs = instance.graph.inputs;
  graph.outputs = instance.graph.outputs;
  std::set<std::string> names;
  for (const Node& node : outer_nodes) names.insert(node.name);
  for (size_t id = 0; id < outer_nodes.size(); ++id) {
    if (branches[id] == nullptr) {
      graph.nodes.push_back(outer_nodes[id]);
    } else {
      append(graph.nodes, inline_branch(graph, outer_nodes[id], *branches[id], names));
    }
  }
  graph.link_nodes();
  return instance.with_graph(std::move(graph));
}

}  // namespace

bool is_branch_result(const Node& node) { return node.op == &kBranchResult; }

std::optional<ModelInstance> inline_static_branches(const ModelInstance& instance) {
  std::optional<ModelInstance> inlined_instance;
  while (std::optional<ModelInstance> next = inline_top_level_branches(inlined_instance ? *inlined_instance : instance))
    inlined_instance = std::move(next);
  return inlined_instance;
}

}  // namespace tensorblame
