#include "formats/onnx/edit/correct.h"

#include <algorithm>
#include <map>
#include <utility>

#include "formats/onnx/edit/revise.h"
#include "formats/onnx/edit/tags.h"
#include "graph/dependence.h"
#include "kernels/convert.h"
#include "kernels/distance.h"

namespace tensorblame::onnx {
namespace {

void remove_attribute(Message& node, const std::string& name) {
  std::vector<Message*> attributes = node.get_children(tag::node::kAttribute);
  std::erase(attributes, find_attribute(node, name));
  node.reorder_children(tag::node::kAttribute, attributes);
}

// Replaces the attribute `name` of `node` with the visited value.
struct AttributeValueWriter {
  Message& node;
  const std::string& name;

  Message& reset_attribute(AttributeProto::Type type) const {
    remove_attribute(node, name);
    return set_attribute(node, name, type);
  }
  void operator()(int64_t value) const {
    reset_attribute(AttributeProto::Type::integer).set_field(tag::attribute::kInteger, value);
  }
  void operator()(double value) const {
    reset_attribute(AttributeProto::Type::real).append_field(tag::attribute::kFloat, static_cast<float>(value));
  }
  void operator()(const std::string& value) const {
    reset_attribute(AttributeProto::Type::string).set_field(tag::attribute::kString, value);
  }
  void operator()(const std::vector<int64_t>& values) const {
    Message& attribute = reset_attribute(AttributeProto::Type::integers);
    for (const int64_t value : values) attribute.append_field(tag::attribute::kIntegers, value);
  }
  void operator()(const std::vector<double>& values) const {
    Message& attribute = reset_attribute(AttributeProto::Type::reals);
    for (const double value : values) attribute.append_field(tag::attribute::kFloats, static_cast<float>(value));
  }
  void operator()(const std::vector<std::string>& values) const {
    reset_attribute(AttributeProto::Type::strings).set_field(tag::attribute::kStrings, values);
  }
  void operator()(const Tensor& value) const {
    set_elements(reset_attribute(AttributeProto::Type::tensor).add_child(tag::attribute::kTensor), value, value.type());
  }
  // A subgraph is not copied, so its fault remains.
  void operator()(const std::shared_ptr<const Graph>&) const {}
};

// The editor keeps each new constant until it saves the model.
Tensor pack_computed_values(const Tensor& values, DType type) {
  return values.storage() == DType::f64 ? encode_tensor(values, type) : values;
}

class CorrectionWriter {
 public:
  CorrectionWriter(GraphEditor& editor, const Graph& model)
      : editor_(editor), model_(model), categories_(categorise_values(model)) {
    for (const DequantisedEquivalent& equivalent : find_dequantised_equivalents(model))
      equivalents_.emplace(equivalent.nodes.front(), equivalent);
  }

  std::set<std::string> write_corrections(std::span<const Correction> corrections) {
    std::map<std::string_view, NodeId> ids_by_name;
    for (NodeId id = 0; id < std::ssize(model_.nodes); ++id) {
      // The last node of an inlined function has the outputs of the call.
      const Node& node = model_.nodes[id];
      Message* node_proto = find_node_proto(editor_, model_, node);
      const bool is_in_file = node_proto != nullptr && node_proto->get_string(tag::node::kOpType) == node.op_type;
      node_protos_.push_back(is_in_file ? node_proto : nullptr);
      if (is_in_file) ids_by_name[node.name] = id;
    }
    for (const Correction& correction : corrections) {
      if (ids_by_name.contains(correction.node)) add_correction(ids_by_name.at(correction.node), correction);
    }
    for (const auto& [id, uses] : corrected_uses_) write_operand(id, uses);
    editor_.finalise_edits();
    return std::move(changed_nodes_);
  }

 private:
  using Use = std::pair<NodeId, int>;  // a node and an input index
  using CorrectedUses = std::map<Use, TensorFactory>;

  void add_correction(NodeId id, const Correction& correction) {
    const Node& node = model_.nodes[id];
    for (const Attribute& attribute : correction.attributes)
      std::visit(AttributeValueWriter{*node_protos_[id], attribute.name}, attribute.value);
    for (const std::string& name : correction.removed_attributes) remove_attribute(*node_protos_[id], name);
    if (!correction.attributes.empty() || !correction.removed_attributes.empty()) changed_nodes_.insert(node.name);
    for (const auto& [index, compute_values] : correction.operands) {
      const ValueId input = index < std::ssize(node.inputs) - node.capture_count ? node.inputs[index] : kNoValue;
      if (input != kNoValue && categories_[input] <= ValueCategory::weight)
        corrected_uses_[input].try_emplace({id, index}, compute_values);
    }
  }

  int64_t count_uses(ValueId id) const {
    int64_t count = 0;
    for (const NodeId consumer : model_.values[id].consumers)
      count += std::ranges::count(model_.nodes[consumer].inputs, id);
    return count;
  }

  // A shared constant is overwritten only if all of its uses need the same values.
  void write_operand(ValueId id, const CorrectedUses& uses) {
    const ValueInfo& value = model_.values[id];
    std::vector<std::pair<Tensor, std::vector<Use>>> groups;
    for (const auto& [use, compute_values] : uses) {
      const Tensor values = compute_values();
      if (value.constant && !is_float(value.constant.type()) && is_float(values.type())) {
        write_float_equivalent(use, values);
        continue;
      }
      const Tensor packed_values = pack_computed_values(values, value.constant ? value.constant.type() : values.type());
      auto group = std::ranges::find_if(groups, [&](const auto& entry) {
        return entry.first.shape() == packed_values.shape() && has_equal_values(entry.first, packed_values);
      });
      if (group == groups.end()) group = groups.emplace(group, packed_values, std::vector<Use>());
      group->second.push_back(use);
    }
    for (const auto& [values, group_uses] : groups) {
      const bool is_overwritten = std::ssize(group_uses) == count_uses(id) && value.constant &&
                                  value.constant.shape() == values.shape() && !editor_.is_externally_used(value.name);
      const std::string name = is_overwritten ? value.name : make_constant_name(id);
      editor_.set_constant(name, values, value.constant ? value.constant.type() : values.type());
      for (const Use& use : group_uses) connect_input(use, name);
    }
  }

  std::string make_constant_name(ValueId id) {
    return editor_.model().make_unique_name(model_.values[id].name + "_corrected");
  }

  void connect_input(const Use& use, const std::string& name) {
    std::vector<std::string> inputs = node_protos_[use.first]->get_strings(tag::node::kInput);
    inputs[use.second] = name;
    editor_.set_inputs(*node_protos_[use.first], inputs);
    changed_nodes_.insert(model_.nodes[use.first].name);
  }

  // The stored scales do not fit other values, so the operator becomes one with a floating-point weight.
  void write_float_equivalent(const Use& use, const Tensor& values) {
    constexpr size_t kPackedScaleIndex = 2;
    const auto entry = equivalents_.find(use.first);
    const auto is_in_file = [&](NodeId id) { return node_protos_[id] != nullptr; };
    if (entry == equivalents_.end() || !std::ranges::all_of(entry->second.nodes, is_in_file)) return;
    const auto& [nodes, contraction, decoder] = entry->second;
    const Node& node = model_.nodes[use.first];
    const ValueId levels = node.inputs[use.second];
    const ValueId scale = decoder.op != nullptr ? decoder.inputs[1] : node.inputs.at(kPackedScaleIndex);
    const DType type = model_.values[scale].constant.type();
    const std::string name = make_constant_name(levels);
    editor_.set_constant(name, pack_computed_values(values, type), type);
    for (const NodeId id : std::span(nodes).subspan(1)) editor_.remove_node(*node_protos_[id]);
    std::vector<std::string> inputs;
    inputs.reserve(contraction.inputs.size());
    for (const ValueId input : contraction.inputs) inputs.push_back(input == levels ? name : model_.values[input].name);
    Message& node_proto = *node_protos_[use.first];
    set_operator(node_proto, contraction);
    editor_.set_inputs(node_proto, inputs);
    editor_.set_outputs(node_proto, {model_.values[contraction.outputs.front()].name});
    changed_nodes_.insert(node.name);
  }

  GraphEditor& editor_;
  const Graph& model_;
  std::vector<ValueCategory> categories_;
  std::map<NodeId, DequantisedEquivalent> equivalents_;
  std::vector<Message*> node_protos_;  // null for a node that is not in the main graph of the file
  std::map<ValueId, CorrectedUses> corrected_uses_;
  std::set<std::string> changed_nodes_;
};

}  // namespace

std::set<std::string> apply_corrections(GraphEditor& editor, const Graph& model,
                                        std::span<const Correction> corrections) {
  return CorrectionWriter(editor, model).write_corrections(corrections);
}

}  // namespace tensorblame::onnx
