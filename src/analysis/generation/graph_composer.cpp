#include "analysis/generation/graph_composer.h"

#include <algorithm>
#include <filesystem>

#include "analysis/core/branch_inlining.h"
#include "graph/generation.h"
#include "graph/input_constraints.h"

namespace tensorblame {
namespace {

// A name that another file already uses gets the stem of `source` as a suffix.
std::string reserve_step_name(std::unordered_set<std::string>& names, std::string name, const std::string& source,
                              int64_t step) {
  while (!names.insert(get_step_name(name, step)).second) name += '@' + std::filesystem::path(source).stem().string();
  return get_step_name(name, step);
}

}  // namespace

GraphComposer::GraphComposer(const Graph& primary_model) : graph_(primary_model.copy_metadata()) {
  graph_.has_binding_shapes = primary_model.has_binding_shapes;
}

ValueId GraphComposer::add_fixed_input(const std::string& name, DType type, const Tensor& example) {
  std::vector<Dimension> shape;
  for (const int64_t size : example.shape()) shape.push_back({size});
  value_names_.insert(name);
  return graph_.inputs.emplace_back(graph_.add_value({.name = name,
                                                      .type = type,
                                                      .shape = std::move(shape),
                                                      .constraints = std::make_shared<const InputConstraints>(
                                                          InputConstraints{.example = example, .is_fixed = true})}));
}

ValueId GraphComposer::add_constant(const std::string& name, const Tensor& tensor) {
  return graph_.add_value(
      {.name = reserve_step_name(value_names_, name, graph_.source, 0), .type = tensor.type(), .constant = tensor});
}

ValueId GraphComposer::copy_constant(const Graph& model, ValueId id) {
  const ValueInfo& value = model.values[id];
  const auto [entry, is_new] =
      constants_.try_emplace({value.constant.buffer().get(), value.constant.offset(), value.name});
  if (is_new) {
    entry->second = graph_.add_value(value);
    graph_.values.back().name = reserve_step_name(value_names_, value.name, model.source, 0);
  }
  return entry->second;
}

void GraphComposer::add_metadata(const Graph& model) {
  graph_.opsets.insert(model.opsets.begin(), model.opsets.end());
  if (model.source == graph_.source) return;
  graph_.weight_files.push_back(model.source);
  graph_.weight_files.insert(graph_.weight_files.end(), model.weight_files.begin(), model.weight_files.end());
}

std::vector<ValueId> GraphComposer::add_call(const Graph& model, const std::map<ValueId, ValueId>& arguments,
                                             int64_t step) {
  const auto [entry, is_first_call] = shared_values_.try_emplace(&model, model.values.size(), kNoValue);
  std::vector<ValueId>& shared_ids = entry->second;
  if (is_first_call) {
    add_metadata(model);
    for (ValueId id = 0; id < std::ssize(model.values); ++id) {
      if (model.values[id].constant && !arguments.contains(id)) shared_ids[id] = copy_constant(model, id);
    }
  }
  std::vector<ValueId> copied_ids = shared_ids;
  for (const auto& [id, argument] : arguments) copied_ids[id] = argument;
  const auto is_shared_value = [&](ValueId id) { return id == kNoValue || shared_ids[id] != kNoValue; };
  for (const Node& source_node : model.nodes) {
    if (is_branch_result(source_node)) {
      if (source_node.outputs[0] != kNoValue) copied_ids[source_node.outputs[0]] = copied_ids[source_node.inputs[0]];
      continue;
    }
    const bool is_shared = !source_node.has_trait(kRandom) && std::ranges::all_of(source_node.inputs, is_shared_value);
    if (is_shared && !is_first_call) continue;
    Node& node = graph_.nodes.emplace_back(source_node);
    const int64_t name_step = is_shared ? 0 : step;
    node.name = reserve_step_name(node_names_, node.name, model.source, name_step);
    for (ValueId& id : node.inputs) id = id == kNoValue ? kNoValue : copied_ids[id];
    for (ValueId& id : node.outputs) {
      if (id == kNoValue) continue;
      copied_ids[id] = graph_.add_value(model.values[id]);
      graph_.values.back().name = reserve_step_name(value_names_, model.values[id].name, model.source, name_step);
      if (is_shared) shared_ids[id] = copied_ids[id];
      id = copied_ids[id];
    }
  }
  return copied_ids;
}

}  // namespace tensorblame
