#include "formats/aten/functionaliser.h"

#include <algorithm>
#include <utility>

#include "formats/aten/aliasing.h"
#include "support/fail.h"

namespace tensorblame::aten {
namespace {

Argument make_tensor_argument(const char* name, ValueId id) { return {name, {TensorId{id}}}; }

}  // namespace

std::string NameUniquifier::reserve_name(const std::string& name) {
  std::string unique_name = name;
  while (!is_name_available(unique_name)) unique_name = fmt::format("{}#{}", name, ++use_counts_[name]);
  use_counts_[unique_name] = 1;
  return unique_name;
}

ValueId Functionaliser::add_value(ValueInfo value) {
  value.name = names_.values.reserve_name(value.name);
  return graph_.add_value(std::move(value));
}

NodeId Functionaliser::add_node(Node node) {
  ++names_.node_count;
  node.name = names_.nodes.reserve_name(node.name);
  graph_.nodes.push_back(std::move(node));
  return static_cast<NodeId>(graph_.nodes.size() - 1);
}

ValueId Functionaliser::add_call(std::string_view target, std::span<const Argument> arguments, const Node& source_node,
                                 ValueInfo result) {
  Node node = make_node(target, arguments);
  node.name = source_node.name;
  node.scope = source_node.scope;
  node.source_line = source_node.source_line;
  if (result.name.empty()) result.name = source_node.name + "/step";
  node.outputs = {add_value(std::move(result))};
  return graph_.nodes[add_node(std::move(node))].outputs.front();
}

Functionaliser::Handle Functionaliser::add_base(ValueId value) {
  tensors_.push_back({.value = value, .base = tensors_.size()});
  return tensors_.size() - 1;
}

Functionaliser::Handle Functionaliser::add_view(Handle parent, NodeId node, size_t output_index, size_t input_index) {
  const Handle base = tensors_[parent].base;
  tensors_.push_back({graph_.nodes[node].outputs[output_index], base, parent, node, input_index, output_index,
                      tensors_[base].version});
  return tensors_.size() - 1;
}

// Each write adds one node for each view between the tensor and its base, so a small file could generate millions of
// nodes.
void Functionaliser::check_view_node_limit(size_t view_count) {
  constexpr int64_t kMaxExtraNodeCount = 50'000;
  const int64_t other_node_count = names_.node_count - names_.view_node_count;
  names_.view_node_count += static_cast<int64_t>(view_count);
  if (names_.view_node_count <= other_node_count + kMaxExtraNodeCount) return;
  fail(
      "writes through views exceed the limit of {} nodes more than the rest of the graph; save the result of "
      "run_decompositions() instead",
      kMaxExtraNodeCount);
}

ValueInfo Functionaliser::copy_value_info(ValueId value) const {
  const ValueInfo& original = graph_.values[value];
  return {.name = original.name.substr(0, original.name.find('#')), .type = original.type, .shape = original.shape};
}

ValueId Functionaliser::replay_view(const TensorState& view, ValueId parent, ValueInfo result) {
  Node node = graph_.nodes[view.node];
  node.inputs[view.input_index] = parent;
  node.outputs.assign(view.output_index + 1, kNoValue);
  node.outputs.back() = add_value(std::move(result));
  return graph_.nodes[add_node(std::move(node))].outputs.back();
}

ValueId Functionaliser::read_value(Handle handle) {
  const int64_t version = tensors_[tensors_[handle].base].version;
  std::vector<Handle> stale_views;
  for (Handle current = handle; tensors_[current].version != version; current = tensors_[current].parent)
    stale_views.push_back(current);
  check_view_node_limit(stale_views.size());
  for (auto it = stale_views.rbegin(); it != stale_views.rend(); ++it) {
    TensorState& view = tensors_[*it];
    view.value = replay_view(view, tensors_[view.parent].value, copy_value_info(view.value));
    view.version = version;
  }
  return tensors_[handle].value;
}

ValueId Functionaliser::add_reshape_as(ValueId value, ValueId shape_source, const Node& mutating_node,
                                       ValueInfo result) {
  return add_call("aten.reshape_as.default",
                  std::vector{make_tensor_argument("self", value), make_tensor_argument("other", shape_source)},
                  mutating_node, std::move(result));
}

bool Functionaliser::has_direct_inverse(const TensorState& view) const {
  const Node& producer = graph_.nodes[view.node];
  return producer.has_trait(kAlias) || producer.op_type == "aten.slice.Tensor" || producer.op_type == "aten.select.int";
}

// Returns a new value of the parent in which the viewed elements are replaced by `view.value`.
ValueId Functionaliser::scatter_view_to_parent(const TensorState& view, const Node& mutating_node) {
  const Node producer = graph_.nodes[view.node];
  const ValueId parent = tensors_[view.parent].value;
  if (producer.has_trait(kAlias)) return add_reshape_as(view.value, parent, mutating_node, copy_value_info(parent));
  std::vector<Argument> arguments = get_arguments(producer);
  const bool is_complex = has_complex_results(producer);
  arguments.front() = {"self", {TensorId{parent, is_complex}}};
  arguments.push_back({"src", {TensorId{view.value, is_complex}}});
  return add_call(
      producer.op_type == "aten.slice.Tensor" ? "aten.slice_scatter.default" : "aten.select_scatter.default", arguments,
      mutating_node, copy_value_info(parent));
}

// Applies `views` (each view is the parent of the previous view) to a tensor of flat indices to locate the written
// elements. The views are inverted together, because a view that repeats elements would overwrite new values with stale
// copies.
ValueId Functionaliser::scatter_views_by_index(std::span<const Handle> views, const Node& mutating_node) {
  const ValueId parent = tensors_[tensors_[views.back()].parent].value;
  const ValueId count =
      add_call("aten.sym_numel.default", std::vector{make_tensor_argument("self", parent)}, mutating_node, {});
  const ValueId positions =
      add_call("aten.arange.default", std::vector{Argument{"end", {NumberId{count}}}}, mutating_node, {});
  ValueId indices = add_reshape_as(positions, parent, mutating_node, {});
  for (auto it = views.rbegin(); it != views.rend(); ++it) {
    const TensorState& view = tensors_[*it];
    // An alias node may specify a dtype, which must not be applied to the indices.
    indices = graph_.nodes[view.node].has_trait(kAlias)
                  ? add_reshape_as(indices, view.value, mutating_node, {})
                  : replay_view(view, indices, {.name = mutating_node.name + "/step"});
    if (Node& node = graph_.nodes.back(); reinterprets_values(node.op_type)) {
      node.op = nullptr;
      node.unsupported_reason = "a write through this view is not supported";
    }
  }
  const ValueId updated_value = tensors_[views.front()].value;
  return add_call("aten.put.default",
                  std::vector{make_tensor_argument("self", parent), make_tensor_argument("index", indices),
                              make_tensor_argument("source", updated_value)},
                  mutating_node, copy_value_info(parent));
}

void Functionaliser::write_value(Handle handle, ValueId value, NodeId mutating_node) {
  read_value(handle);
  const Handle base = tensors_[handle].base;
  const int64_t version = tensors_[base].version + 1;
  const Node& source = graph_.nodes[mutating_node];
  const Node metadata{.name = source.name, .scope = source.scope, .source_line = source.source_line};
  const auto set_value = [&](Handle updated_handle, ValueId new_value) {
    tensors_[updated_handle].value = new_value;
    tensors_[updated_handle].version = version;
  };
  set_value(handle, value);
  std::vector<Handle> views;
  for (Handle current = handle; current != base; current = tensors_[current].parent) views.push_back(current);
  check_view_node_limit(views.size());
  const auto invertible_begin = std::find_if_not(views.rbegin(), views.rend(), [&](Handle current) {
                                  return has_direct_inverse(tensors_[current]);
                                }).base();
  if (invertible_begin != views.begin())
    set_value(tensors_[invertible_begin[-1]].parent,
              scatter_views_by_index({views.begin(), invertible_begin}, metadata));
  for (auto it = invertible_begin; it != views.end(); ++it)
    set_value(tensors_[*it].parent, scatter_view_to_parent(tensors_[*it], metadata));
}

}  // namespace tensorblame::aten
