#include "formats/onnx/edit/graph_editor.h"

#include <absl/container/flat_hash_map.h>
#include <absl/container/flat_hash_set.h>

#include <algorithm>
#include <cstdint>
#include <utility>

#include "formats/onnx/attributes.h"
#include "formats/onnx/edit/tags.h"
#include "io/onnx_element_type.h"
#include "kernels/tensor_manipulation.h"
#include "tensorblame/error.h"

namespace tensorblame::onnx {
namespace {

using Names = std::vector<std::string>;

std::string normalise_domain(const std::string& domain) { return domain == "ai.onnx" ? "" : domain; }

Names get_message_names(const std::vector<Message*>& messages, uint32_t name_tag) {
  Names names;
  names.reserve(messages.size());
  for (const Message* message : messages) names.push_back(message->get_string(name_tag));
  return names;
}

Names get_consumed_names(Message& node);

// Returns the outer-scope names that the subgraphs of `node` consume.
Names get_captured_names(Message& node) {
  Names captures;
  for (Message* graph : get_subgraphs(node)) {
    absl::flat_hash_set<std::string> local_names;
    Names consumed_names = get_message_names(graph->get_children(tag::graph::kOutput), tag::info::kName);
    for (const Message* input : graph->get_children(tag::graph::kInput))
      local_names.insert(input->get_string(tag::info::kName));
    for (const Message* initializer : graph->get_children(tag::graph::kInitializer))
      local_names.insert(initializer->get_string(tag::tensor::kName));
    for (Message* inner_node : graph->get_children(tag::graph::kNode)) {
      std::ranges::move(inner_node->get_strings(tag::node::kOutput), std::inserter(local_names, local_names.end()));
      std::ranges::move(get_consumed_names(*inner_node), std::back_inserter(consumed_names));
    }
    std::ranges::copy_if(consumed_names, std::back_inserter(captures),
                         [&](const auto& name) { return !local_names.contains(name); });
  }
  return captures;
}

Names get_consumed_names(Message& node) {
  Names names = node.get_strings(tag::node::kInput);
  std::ranges::move(get_captured_names(node), std::back_inserter(names));
  std::erase(names, "");
  return names;
}

Message* find_tensor_type(Message& info) {
  Message* type = info.find_child(tag::info::kType);
  return type == nullptr ? nullptr : type->find_child(tag::info::kTensorType);
}

bool is_constant_node(const Message* node) {
  return node != nullptr && node->get_string(tag::node::kOpType) == "Constant" && get_node_domain(*node).empty();
}

}  // namespace

Message* find_attribute(Message& node, std::string_view name) {
  for (Message* attribute : node.get_children(tag::node::kAttribute)) {
    if (attribute->get_string(tag::attribute::kName) == name) return attribute;
  }
  return nullptr;
}

Message& set_attribute(Message& node, std::string_view name, AttributeProto::Type type) {
  Message* existing_attribute = find_attribute(node, name);
  Message& attribute = existing_attribute == nullptr ? node.add_child(tag::node::kAttribute) : *existing_attribute;
  attribute.set_field(tag::attribute::kName, name);
  attribute.set_field(tag::attribute::kType, static_cast<int64_t>(type));
  return attribute;
}

std::vector<Message*> get_subgraphs(Message& node) {
  std::vector<Message*> graphs;
  for (Message* attribute : node.get_children(tag::node::kAttribute)) {
    for (const uint32_t field : {tag::attribute::kGraph, tag::attribute::kGraphs}) {
      std::ranges::copy(attribute->get_children(field), std::back_inserter(graphs));
    }
  }
  return graphs;
}

std::string get_node_domain(const Message& node) { return normalise_domain(node.get_string(tag::node::kDomain)); }

GraphEditor::GraphEditor(ModelEditor& model, Message& body, Kind kind, GraphEditor* outer)
    : model_(model), body_(body), kind_(kind), outer_(outer) {
  for (Message* node : body.get_children(get_node_tag())) {
    node_entries_.emplace(node, NodeEntry{2 * node_entries_.size() + 1});
    for (const std::string& output : node->get_strings(tag::node::kOutput)) producers_[output] = node;
    std::ranges::move(get_captured_names(*node), std::inserter(externally_used_, externally_used_.end()));
  }
  producers_.erase("");
  const auto index_value_infos = [&](uint32_t field) {
    for (Message* info : body.get_children(field)) value_infos_[info->get_string(tag::info::kName)].push_back(info);
  };
  Names outputs;
  if (kind == Kind::function) {
    index_value_infos(tag::function::kValueInfo);
    outputs = body.get_strings(tag::function::kOutput);
  } else {
    for (const uint32_t field : {tag::graph::kInput, tag::graph::kOutput, tag::graph::kValueInfo})
      index_value_infos(field);
    for (Message* initializer : body.get_children(tag::graph::kInitializer))
      initializers_[initializer->get_string(tag::tensor::kName)] = initializer;
    outputs = get_message_names(body.get_children(tag::graph::kOutput), tag::info::kName);
  }
  externally_used_.insert(outputs.begin(), outputs.end());
}

uint32_t GraphEditor::get_node_tag() const {
  return kind_ == Kind::function ? tag::function::kNode : tag::graph::kNode;
}

std::vector<Message*> GraphEditor::get_nodes() const {
  std::vector<Message*> live_nodes = body_.get_children(get_node_tag());
  std::erase_if(live_nodes, [&](const Message* node) { return node_entries_.at(node).is_removed; });
  std::ranges::stable_sort(live_nodes, {}, [&](const Message* node) { return node_entries_.at(node).sort_key; });
  return live_nodes;
}

Message* GraphEditor::find_producer(const std::string& name) const {
  const auto entry_it = producers_.find(name);
  return entry_it == producers_.end() ? nullptr : entry_it->second;
}

Tensor GraphEditor::find_constant(const std::string& name) const {
  if (const auto new_constant = model_.new_constants().find(name); new_constant != model_.new_constants().end())
    return new_constant->second;
  try {
    if (const auto entry_it = initializers_.find(name); entry_it != initializers_.end())
      return model_.read_tensor(*entry_it->second);
    Message* node = find_producer(name);
    if (node == nullptr && outer_ != nullptr) return outer_->find_constant(name);
    if (!is_constant_node(node) || node->get_children(tag::node::kAttribute).size() != 1) return {};
    Message& value = *node->find_child(tag::node::kAttribute);
    if (Message* tensor = value.find_child(tag::attribute::kTensor)) return model_.read_tensor(*tensor);
    const AttributeProto proto = parse_attribute(value.original_bytes());
    if (!proto.ref_attr_name.empty()) return {};
    return get_constant_node_value(
        {.attributes = {read_attribute(proto.name, proto, model_.weights())}, .outputs = {0}});
  } catch (const Error&) {
    return {};
  }
}

std::optional<DType> GraphEditor::find_dtype(const std::string& name) const {
  if (const Tensor constant_tensor = find_constant(name)) return constant_tensor.type();
  std::optional<int64_t> code;
  Message* node = find_producer(name);
  if (node != nullptr && node->get_string(tag::node::kOpType) == "Cast" && find_attribute(*node, "to") != nullptr) {
    code = find_attribute(*node, "to")->get_integer(tag::attribute::kInteger);
  } else if (const auto info = value_infos_.find(name); info != value_infos_.end()) {
    if (const Message* tensor_type = find_tensor_type(*info->second.front()))
      code = tensor_type->get_integer(tag::info::kElementType);
  }
  if (code.value_or(0) != 0) return decode_onnx_element_type(*code);
  return node == nullptr && outer_ != nullptr ? outer_->find_dtype(name) : std::nullopt;
}

std::optional<int64_t> GraphEditor::get_opset_version(const std::string& domain) const {
  if (outer_ != nullptr) return outer_->get_opset_version(domain);
  const bool is_function = kind_ == Kind::function;
  for (const Message* opset_import :
       is_function ? body_.get_children(tag::function::kOpset) : model_.model().get_children(tag::model::kOpset)) {
    if (normalise_domain(opset_import->get_string(tag::opset::kDomain)) == domain)
      return opset_import->get_integer(tag::opset::kVersion);
  }
  return std::nullopt;
}

void GraphEditor::import_domain(const std::string& domain) {
  if (outer_ != nullptr) return outer_->import_domain(domain);
  if (get_opset_version(domain)) return;
  Message& opset_import =
      kind_ == Kind::function ? body_.add_child(tag::function::kOpset) : model_.model().add_child(tag::model::kOpset);
  opset_import.set_field(tag::opset::kDomain, domain);
  opset_import.set_field(tag::opset::kVersion, 1);
}

Message& GraphEditor::add_node(const std::string& op_type, const std::string& name, const Names& inputs,
                               const std::string& output, const Message* insert_before) {
  Message& node = body_.add_child(get_node_tag());
  node_entries_.emplace(
      &node, NodeEntry{insert_before == nullptr ? SIZE_MAX : node_entries_.at(insert_before).sort_key & ~size_t{1}});
  set_inputs(node, inputs);
  set_outputs(node, {output});
  if (!name.empty()) node.set_field(tag::node::kName, name);
  node.set_field(tag::node::kOpType, op_type);
  return node;
}

void GraphEditor::set_inputs(Message& node, const Names& inputs) {
  Names previous_names = node.get_strings(tag::node::kInput);
  if (previous_names == inputs) return;
  std::ranges::move(previous_names, std::back_inserter(removal_candidates_));
  node.set_field(tag::node::kInput, inputs);
  is_changed_ = true;
}

void GraphEditor::set_outputs(Message& node, const Names& outputs) {
  const Names previous_names = node.get_strings(tag::node::kOutput);
  if (previous_names == outputs) return;
  for (const std::string& name : previous_names) {
    if (find_producer(name) == &node) producers_.erase(name);
    removed_names_.insert(name);
  }
  for (const std::string& name : outputs) {
    if (!name.empty()) producers_[name] = &node;
  }
  node.set_field(tag::node::kOutput, outputs);
  is_changed_ = true;
}

void GraphEditor::remove_node(Message& node) {
  std::ranges::move(get_consumed_names(node), std::back_inserter(removal_candidates_));
  set_outputs(node, {});
  node_entries_.at(&node).is_removed = true;
}

void GraphEditor::set_constant(const std::string& name, const Tensor& elements, DType type, bool saturate) {
  model_.new_constants()[name] = cast(elements, type);
  const auto write_elements = [&](Message& tensor) {
    set_elements(tensor, elements, type, saturate);
    set_type(name, type);
  };
  if (const auto entry_it = initializers_.find(name); entry_it != initializers_.end())
    return write_elements(*entry_it->second);
  Message* node = find_producer(name);
  Message* value = is_constant_node(node) ? find_attribute(*node, "value") : nullptr;
  if (value != nullptr && value->has_field(tag::attribute::kTensor))
    return write_elements(*value->find_child(tag::attribute::kTensor));
  if (node != nullptr) remove_node(*node);
  is_changed_ = true;
  if (kind_ == Kind::graph) {
    std::vector<Message*> sparse_initializers = body_.get_children(tag::graph::kSparse);
    std::erase_if(sparse_initializers, [&](Message* sparse_tensor) {
      return sparse_tensor->has_field(tag::sparse::kValues) &&
             sparse_tensor->find_child(tag::sparse::kValues)->get_string(tag::tensor::kName) == name;
    });
    body_.reorder_children(tag::graph::kSparse, sparse_initializers);
  }
  // Before IR version 4, every initializer had to be an input too.
  if (kind_ == Kind::function || model_.model().get_integer(tag::model::kIrVersion).value_or(0) < 4) {
    Message& constant_node = add_node("Constant", "", {}, name);
    return write_elements(
        set_attribute(constant_node, "value", AttributeProto::Type::tensor).add_child(tag::attribute::kTensor));
  }
  Message& tensor = body_.add_child(tag::graph::kInitializer);
  tensor.set_field(tag::tensor::kName, name);
  initializers_[name] = &tensor;
  write_elements(tensor);
}

void GraphEditor::set_type(const std::string& name, DType type) {
  const auto entry_it = value_infos_.find(name);
  if (entry_it == value_infos_.end()) return;
  for (Message* info : entry_it->second) {
    if (Message* tensor_type = find_tensor_type(*info))
      tensor_type->set_field(tag::info::kElementType, encode_onnx_element_type(type));
  }
}

void GraphEditor::remove_unused_values() {
  absl::flat_hash_map<std::string, int> consumer_counts;
  for (const std::string& name : externally_used_) ++consumer_counts[name];
  for (Message* node : get_nodes()) {
    for (const std::string& name : node->get_strings(tag::node::kInput)) ++consumer_counts[name];
  }
  const auto is_unused = [&](const std::string& name) { return name.empty() || consumer_counts[name] == 0; };
  while (!removal_candidates_.empty()) {
    const std::string name = std::move(removal_candidates_.back());
    removal_candidates_.pop_back();
    if (!is_unused(name)) continue;
    if (initializers_.erase(name) > 0) removed_names_.insert(name);
    Message* node = find_producer(name);
    if (node == nullptr || !std::ranges::all_of(node->get_strings(tag::node::kOutput), is_unused)) continue;
    for (const std::string& input : node->get_strings(tag::node::kInput)) --consumer_counts[input];
    remove_node(*node);
  }
}

void GraphEditor::remove_declarations() {
  const auto remove_undefined_entries = [&](uint32_t field, uint32_t name_tag) {
    std::vector<Message*> retained = body_.get_children(field);
    std::erase_if(retained, [&](const Message* declaration) {
      const std::string name = declaration->get_string(name_tag);
      return removed_names_.contains(name) && !producers_.contains(name) && !initializers_.contains(name);
    });
    body_.reorder_children(field, retained);
  };
  if (kind_ == Kind::function) return remove_undefined_entries(tag::function::kValueInfo, tag::info::kName);
  remove_undefined_entries(tag::graph::kInitializer, tag::tensor::kName);
  remove_undefined_entries(tag::graph::kValueInfo, tag::info::kName);
  remove_undefined_entries(tag::graph::kInput, tag::info::kName);
}

void GraphEditor::sort_nodes() {
  std::vector<Message*> order;
  absl::flat_hash_set<const Message*> visited;
  for (Message* root : get_nodes()) {
    if (!visited.insert(root).second) continue;
    std::vector<std::pair<Message*, Names>> stack;
    const auto push_node = [&](Message* node) {
      std::ranges::reverse(stack.emplace_back(node, get_consumed_names(*node)).second);
    };
    for (push_node(root); !stack.empty();) {
      Names& unvisited_names = stack.back().second;
      if (unvisited_names.empty()) {
        order.push_back(stack.back().first);
        stack.pop_back();
        continue;
      }
      Message* producer_node = find_producer(unvisited_names.back());
      unvisited_names.pop_back();
      if (producer_node != nullptr && visited.insert(producer_node).second) push_node(producer_node);
    }
  }
  body_.reorder_children(get_node_tag(), order);
}

void GraphEditor::finalise_edits() {
  if (!is_changed_) return;
  remove_unused_values();
  remove_declarations();
  sort_nodes();
}

}  // namespace tensorblame::onnx
