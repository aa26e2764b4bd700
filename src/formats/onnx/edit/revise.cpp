#include "formats/onnx/edit/revise.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>

#include "formats/onnx/edit/tags.h"
#include "io/onnx_element_type.h"

namespace tensorblame::onnx {
namespace {

class RevisionWriter {
 public:
  RevisionWriter(GraphEditor& editor, const Graph& original, const RevisedGraph& revision)
      : editor_(editor),
        original_(original),
        revision_(revision),
        graph_(revision.graph),
        names_(graph_.values.size()) {}

  void write_revision() {
    // Look up the NodeProtos first: they are found by their output names, which the edits change.
    std::vector<Message*> node_protos;
    node_protos.reserve(original_.nodes.size());
    for (const Node& node : original_.nodes) node_protos.push_back(find_node_proto(editor_, original_, node));
    std::vector<bool> is_retained(original_.nodes.size());
    for (const NodeId origin : revision_.node_origins) {
      if (origin != kNoNode) is_retained[origin] = true;
    }
    for (size_t id = 0; id < is_retained.size(); ++id) {
      if (!is_retained[id] && node_protos[id] != nullptr) editor_.remove_node(*node_protos[id]);
    }
    assign_value_names();
    write_constants();
    for (size_t id = 0; id < graph_.nodes.size(); ++id) {
      const NodeId origin = revision_.node_origins[id];
      if (origin == kNoNode) {
        if (!is_folded(static_cast<NodeId>(id))) write_new_node(graph_.nodes[id]);
      } else if (node_protos[origin] != nullptr) {
        update_node(*node_protos[origin], original_.nodes[origin], graph_.nodes[id]);
      }
    }
    editor_.finalise_edits();
  }

 private:
  // Returns whether node `id` is a new cast of a constant, which is written as a constant.
  bool is_folded(NodeId id) const {
    if (id == kNoNode || revision_.node_origins[id] != kNoNode) return false;
    return get_cast_parameters(graph_.nodes[id]) && graph_.values[graph_.nodes[id].inputs[0]].constant;
  }

  bool is_used(ValueId id) const {
    return !std::ranges::all_of(graph_.values[id].consumers, [&](NodeId consumer) { return is_folded(consumer); }) ||
           std::ranges::find(graph_.outputs, id) != graph_.outputs.end();
  }

  bool is_constant(ValueId id) const { return graph_.values[id].constant || is_folded(graph_.values[id].producer); }

  // A constant that replaces another constant reuses that constant's name, which preserves the metadata.
  void assign_value_names() {
    const auto first_new_id = static_cast<ValueId>(original_.values.size());
    std::vector<bool> is_name_reused(first_new_id);
    for (ValueId id = 0; id < first_new_id; ++id) names_[id] = original_.values[id].name;
    for (ValueId id = first_new_id; id < std::ssize(names_); ++id) {
      const ValueId origin = revision_.value_origins[id];
      const bool is_float_origin = graph_.values[origin].type && is_float(*graph_.values[origin].type);
      if (is_constant(id) && is_used(id) && is_float_origin && !is_name_reused[origin] && !is_used(origin)) {
        is_name_reused[origin] = true;
        names_[id] = names_[origin];
      } else {
        names_[id] = editor_.model().make_unique_name(
            fmt::format("{}_{}", names_[origin], get_dtype_name(*graph_.values[id].type)));
      }
    }
  }

  void write_constants() {
    for (ValueId id = 0; id < std::ssize(names_); ++id) {
      const ValueInfo& value = graph_.values[id];
      const bool is_in_file = id < std::ssize(original_.values) && original_.values[id].constant;
      if (is_in_file || !is_constant(id) || !is_used(id)) continue;
      if (value.constant) {
        editor_.set_constant(names_[id], value.constant, value.constant.type());
        continue;
      }
      const Node& node = graph_.nodes[value.producer];
      const CastParameters conversion = *get_cast_parameters(node);
      editor_.set_constant(names_[id], graph_.values[node.inputs[0]].constant, conversion.type, conversion.saturate);
    }
  }

  std::vector<std::string> get_value_names(const std::vector<ValueId>& ids) const {
    std::vector<std::string> names;
    names.reserve(ids.size());
    for (const ValueId id : ids) names.push_back(id == kNoValue ? "" : names_[id]);
    return names;
  }

  void write_cast(Message& node_proto, const Node& node, DType type) {
    const bool is_identity = graph_.values[node.inputs[0]].type == type;
    node_proto.set_field(tag::node::kOpType, is_identity ? "Identity" : "Cast");
    if (is_identity) return node_proto.erase_field(tag::node::kAttribute);
    set_attribute(node_proto, "to", AttributeProto::Type::integer)
        .set_field(tag::attribute::kInteger, encode_onnx_element_type(type));
  }

  void write_clip(Message& node_proto, const Node& node, Interval range) {
    constexpr int64_t kMinOpsetWithClipInputs = 11;
    if (range.low == 0 && std::isinf(range.high)) return node_proto.set_field(tag::node::kOpType, "Relu");
    std::vector<std::string> inputs = get_value_names(node.inputs);
    for (const auto& [bound_name, bound] : {std::pair("min", range.low), std::pair("max", range.high)}) {
      if (editor_.get_opset_version("") < kMinOpsetWithClipInputs) {
        if (std::isinf(bound)) continue;
        set_attribute(node_proto, bound_name, AttributeProto::Type::real)
            .append_field(tag::attribute::kFloat, static_cast<float>(bound));
      } else if (std::isinf(bound)) {
        inputs.emplace_back();
      } else {
        inputs.push_back(editor_.model().make_unique_name(fmt::format("{}_{}", names_[node.outputs[0]], bound_name)));
        editor_.set_constant(inputs.back(), Tensor::scalar(bound), *graph_.values[node.outputs[0]].type);
      }
    }
    editor_.set_inputs(node_proto, inputs);
  }

  void write_new_node(const Node& node) {
    const std::string& output = names_[node.outputs[0]];
    const std::string name = editor_.model().make_unique_name(fmt::format("{}_{}", output, node.op_type));
    Message& node_proto = editor_.add_node(node.op_type, name, get_value_names(node.inputs), output);
    if (const std::optional<Interval> range = get_clip_range(node)) return write_clip(node_proto, node, *range);
    write_cast(node_proto, node, get_cast_parameters(node)->type);
  }

  void update_node(Message& node_proto, const Node& original_node, const Node& node) {
    if (node.inputs != original_node.inputs) editor_.set_inputs(node_proto, get_value_names(node.inputs));
    if (node.outputs != original_node.outputs) editor_.set_outputs(node_proto, get_value_names(node.outputs));
    for (const ValueId id : node.outputs) {
      if (id != kNoValue && graph_.values[id].type) editor_.set_type(names_[id], *graph_.values[id].type);
    }
    if (const std::optional<CastParameters> conversion = get_cast_parameters(node)) {
      return write_cast(node_proto, node, conversion->type);
    }
    if (node.op_type != original_node.op_type) set_operator(node_proto, node);
    for (size_t index = 0; index < node.attributes.size(); ++index) {
      const auto* tensor = std::get_if<Tensor>(&node.attributes[index].value);
      if (tensor == nullptr || tensor->type() == std::get<Tensor>(original_node.attributes[index].value).type())
        continue;
      Message& attribute = *find_attribute(node_proto, node.attributes[index].name);
      set_elements(*attribute.find_child(tag::attribute::kTensor), *tensor, tensor->type());
    }
  }

  GraphEditor& editor_;
  const Graph& original_;
  const RevisedGraph& revision_;
  const Graph& graph_;
  std::vector<std::string> names_;  // name in the file of each value of `graph_`
};

}  // namespace

Message* find_node_proto(const GraphEditor& editor, const Graph& graph, const Node& node) {
  const auto output = std::ranges::find_if(node.outputs, [](ValueId id) { return id != kNoValue; });
  return output == node.outputs.end() ? nullptr : editor.find_producer(graph.values[*output].name);
}

void set_operator(Message& node_proto, const Node& node) {
  node_proto.set_field(tag::node::kOpType, node.op_type);
  node_proto.erase_field(tag::node::kDomain);
  if (node.attributes.empty()) node_proto.erase_field(tag::node::kAttribute);
}

void apply_revision(GraphEditor& editor, const Graph& original, const RevisedGraph& revision) {
  RevisionWriter(editor, original, revision).write_revision();
}

}  // namespace tensorblame::onnx
