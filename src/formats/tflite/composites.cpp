#include "formats/tflite/composites.h"

#include <algorithm>

#include "formats/tflite/operators.h"
#include "formats/unique_names.h"

namespace tensorblame::tflite {
namespace {

void append_inlined_node(Graph& graph, const Node& node);

void append_decomposition(Graph& graph, const Node& composite, const Graph& body) {
  std::vector<ValueId> outer_ids(body.values.size(), kNoValue);
  for (size_t index = 0; index < body.inputs.size(); ++index) outer_ids[body.inputs[index]] = composite.inputs[index];
  for (size_t index = 0; index < body.outputs.size(); ++index) {
    const ValueId id = body.outputs[index];
    if (body.values[id].producer != kNoNode && outer_ids[id] == kNoValue) outer_ids[id] = composite.outputs[index];
  }
  const auto map_value = [&](ValueId id) {
    if (id != kNoValue && outer_ids[id] == kNoValue) outer_ids[id] = graph.add_value(body.values[id]);
    return id == kNoValue ? kNoValue : outer_ids[id];
  };
  for (Node node : body.nodes) {
    std::ranges::transform(node.inputs, node.inputs.begin(), map_value);
    std::ranges::transform(node.outputs, node.outputs.begin(), map_value);
    if (!node.outputs.empty() && node.outputs.front() == composite.outputs.front()) node.name = composite.name;
    if (node.scope.empty()) node.scope = composite.scope;
    append_inlined_node(graph, node);
  }
  for (size_t index = 0; index < body.outputs.size(); ++index) {
    const ValueId result = map_value(body.outputs[index]);
    if (result != composite.outputs[index])
      graph.nodes.push_back(make_copy_node(graph, composite, result, composite.outputs[index]));
  }
}

void append_inlined_node(Graph& graph, const Node& node) {
  const auto decomposition = std::ranges::find(node.attributes, kDecompositionAttribute, &Attribute::name);
  if (decomposition == node.attributes.end()) return graph.nodes.push_back(node);
  append_decomposition(graph, node, *std::get<std::shared_ptr<const Graph>>(decomposition->value));
}

template <class Item>
void deduplicate_item_names(std::vector<Item>& items) {
  std::vector<std::string*> names;
  names.reserve(items.size());
  for (Item& item : items) names.push_back(&item.name);
  deduplicate_names(names);
}

}  // namespace

Graph inline_composites(const Graph& model) {
  Graph graph = model;
  graph.nodes.clear();
  for (const Node& node : model.nodes) append_inlined_node(graph, node);
  deduplicate_item_names(graph.nodes);
  deduplicate_item_names(graph.values);
  graph.link_nodes();
  return graph;
}

Node make_copy_node(const Graph& graph, const Node& owner, ValueId input, ValueId output) {
  return {.name = owner.name,
          .op_type = owner.op_type,
          .scope = owner.scope,
          .source_line = owner.source_line,
          .op = &find_operator("CAST")->op,
          .traits = kAlias | kDataMovement,
          .attributes = {{"result_type", static_cast<int64_t>(graph.values[input].type.value_or(DType::f32))}},
          .inputs = {input},
          .outputs = {output}};
}

}  // namespace tensorblame::tflite
