#include "formats/tflite/expansion.h"

#include <algorithm>
#include <map>

#include "formats/tflite/composites.h"
#include "formats/tflite/operators.h"

namespace tensorblame::tflite {
namespace {

class OperatorExpander {
 public:
  explicit OperatorExpander(const Graph& model) : source_(inline_composites(model)), graph_(source_) {
    graph_.nodes.clear();
  }

  // With a null `other`, the inputs and outputs are unchanged.
  Graph expand(const Graph* other) {
    for (ValueId& id : graph_.inputs) {
      const Quantisation quantisation = find_value_quantisation(source_, id);
      if (quantisation && other != nullptr && !has_equivalent_input(*other, quantisation))
        id = add_real_input(id, quantisation);
    }
    for (const Node& node : source_.nodes) expand_node(node);
    for (ValueId& id : graph_.outputs) {
      const Quantisation quantisation = find_value_quantisation(source_, id);
      const bool is_dequantised = quantisation && other != nullptr && !has_integer_output(*other, quantisation);
      id = is_dequantised ? get_real_values(id, quantisation) : get_levels(id);
    }
    for (const std::vector<ValueId>* ports : {&graph_.inputs, &graph_.outputs}) {
      for (const ValueId id : *ports) {
        if (id < std::ssize(source_.values)) graph_.values[id].name = source_.values[id].name;
      }
    }
    graph_.link_nodes();
    return std::move(graph_);
  }

 private:
  // The real values of a quantised tensor.
  struct RealValues {
    ValueId id;
    Quantisation quantisation;
    bool has_levels;  // false while the tensor's own id has no producer
  };

  bool has_equivalent_input(const Graph& other, const Quantisation& quantisation) const {
    return std::ranges::any_of(other.inputs, [&](ValueId id) {
      if (other.values[id].type != quantisation.zero_point.type()) return false;
      const Quantisation other_quantisation =
          other.model_format == source_.model_format ? find_value_quantisation(other, id) : Quantisation();
      return !other_quantisation || other_quantisation == quantisation;
    });
  }

  bool has_integer_output(const Graph& other, const Quantisation& quantisation) const {
    return std::ranges::any_of(other.outputs, [&](ValueId id) {
      return other.values[id].type == quantisation.zero_point.type() &&
             (other.model_format != source_.model_format || !find_value_quantisation(other, id));
    });
  }

  // Adds a float value with the shape of `id`, and with its name plus `suffix`.
  ValueId add_float_value(ValueId id, std::string_view suffix) {
    const ValueInfo& value = source_.values[id];
    const bool is_quantised = static_cast<bool>(find_value_quantisation(source_, id));
    if (suffix.empty() && !value.constant) graph_.values[id].name = value.name + "/levels";
    return graph_.add_value({.name = value.name + std::string(suffix),
                             .type = is_quantised ? DType::f32 : value.type,
                             .shape = value.shape});
  }

  // Returns a node that is a part of the producer of `id`, or is named after `id` if there is none.
  Node make_part(ValueId id, const Operator& op, ValueId input, ValueId output) const {
    const ValueInfo& value = source_.values[id];
    Node part{.name = value.name, .op_type = "fused " + std::string(op.name), .op = &op, .traits = op.traits};
    if (value.producer != kNoNode) {
      const Node& owner = source_.nodes[value.producer];
      std::tie(part.name, part.scope, part.source_line) = std::tie(owner.name, owner.scope, owner.source_line);
    }
    part.inputs = {input};
    part.outputs = {output};
    return part;
  }

  Node& add_conversion(ValueId id, const Operator& op, ValueId input, ValueId output,
                       const Quantisation& quantisation) {
    Node node = make_part(id, op, input, output);
    const std::string& name = source_.values[id].name;
    node.inputs.push_back(graph_.add_value({.name = name + "/scale", .constant = quantisation.scale}));
    node.inputs.push_back(graph_.add_value({.name = name + "/zero_point", .constant = quantisation.zero_point}));
    return graph_.nodes.emplace_back(std::move(node));
  }

  ValueId add_real_input(ValueId id, const Quantisation& quantisation) {
    const ValueId real_id = add_float_value(id, "");
    add_conversion(id, kQuantiser, real_id, id, quantisation);
    return real_id;
  }

  ValueId get_levels(ValueId id) {
    const auto entry = real_values_.find(id);
    if (entry != real_values_.end() && !std::exchange(entry->second.has_levels, true))
      add_conversion(id, kQuantiser, entry->second.id, id, entry->second.quantisation);
    return id;
  }

  ValueId get_real_values(ValueId id, const Quantisation& quantisation) {
    const auto entry = real_values_.find(id);
    if (entry != real_values_.end() && entry->second.quantisation == quantisation) return entry->second.id;
    const ValueId real_id = add_float_value(id, "");
    add_conversion(id, kDequantiser, narrow_bias(get_levels(id)), real_id, quantisation);
    real_values_.emplace(id, RealValues{real_id, quantisation, true});
    return real_id;
  }

  // The analysis takes an int64 constant for indices. The storage of the bias is unchanged.
  ValueId narrow_bias(ValueId id) {
    Tensor& constant = graph_.values[id].constant;
    if (constant && constant.type() == DType::i64) constant = constant.with_type(DType::i32);
    return id;
  }

  // A kernel that does not rescale gives the levels of its input the parameters of its output.
  ValueId get_operand(const Node& node, size_t index, uint32_t level_rules) {
    const ValueId id = node.inputs[index];
    const Quantisation declared = get_quantisation(node, PortKind::input, index);
    if (!declared) return get_levels(id);
    const Quantisation used =
        select_input_quantisation(level_rules, declared, get_quantisation(node, PortKind::output, 0));
    if (used == declared) return get_real_values(id, declared);
    const ValueId copy_id =
        graph_.add_value({.name = source_.values[id].name + "/copy", .type = source_.values[id].type});
    graph_.nodes.push_back(make_copy_node(graph_, node, get_levels(id), copy_id));
    const ValueId real_id = add_float_value(id, "/rescaled");
    add_conversion(node.outputs.front(), kDequantiser, copy_id, real_id, used);
    return real_id;
  }

  void expand_conversion(const Node& node) {
    const Quantisation input = get_quantisation(node, PortKind::input, 0);
    const ValueId output = node.outputs.front();
    if (node.has_trait(kDequantises)) {
      add_conversion(output, kDequantiser, get_levels(node.inputs.front()), output, input).op_type = node.op_type;
    } else {
      const ValueId operand = get_operand(node, 0, 0);
      add_conversion(output, kQuantiser, operand, output, get_quantisation(node, PortKind::output, 0)).op_type =
          node.op_type;
    }
  }

  // Removes the fused activation from `node`, and returns its operator or null.
  static const Operator* extract_activation(Node& node) {
    const auto attribute = std::ranges::find(node.attributes, kActivationAttribute, &Attribute::name);
    if (attribute == node.attributes.end()) return nullptr;
    const OperatorDefinition* definition = find_operator(std::get<std::string>(attribute->value));
    if (definition == nullptr || (definition->op.traits & kClamps) == 0) return nullptr;
    attribute->value = std::string("NONE");
    return &definition->op;
  }

  static bool only_moves_levels(const Node& node, uint32_t level_rules, const Quantisation& output) {
    for (size_t index = 0; index < node.inputs.size(); ++index) {
      const Quantisation input =
          select_input_quantisation(level_rules, get_quantisation(node, PortKind::input, index), output);
      if (input && input != output) return false;
    }
    return node.has_trait(kDataMovement);
  }

  void copy_node(Node node) {
    for (const ValueId id : node.inputs) get_levels(id);
    for (Attribute& attribute : node.attributes) {
      if (auto* subgraph = std::get_if<std::shared_ptr<const Graph>>(&attribute.value))
        *subgraph = std::make_shared<const Graph>(OperatorExpander(**subgraph).expand(nullptr));
    }
    graph_.nodes.push_back(std::move(node));
  }

  void expand_node(const Node& node) {
    const OperatorDefinition* definition = node.op == nullptr ? nullptr : find_operator(node.op->name);
    if (definition == nullptr || (definition->level_rules & kIgnoresQuantisation) != 0) return copy_node(node);
    if (node.has_trait(kDequantises) || (node.op_type == "QUANTIZE" && node.has_trait(kQuantises)))
      return expand_conversion(node);
    Node core = node;
    core.traits = definition->op.traits;
    std::erase_if(core.attributes, is_quantisation_attribute);
    for (size_t index = 0; index < node.inputs.size(); ++index)
      core.inputs[index] = get_operand(node, index, definition->level_rules);
    const Operator* activation = extract_activation(core);
    std::vector<size_t> rounded_outputs;
    for (size_t index = 0; index < node.outputs.size(); ++index) {
      const Quantisation output = get_quantisation(node, PortKind::output, index);
      if (!output) continue;
      const bool is_exact = activation == nullptr && only_moves_levels(node, definition->level_rules, output);
      core.outputs[index] = add_float_value(node.outputs[index], is_exact ? "" : "/unrounded");
      if (is_exact) real_values_.emplace(node.outputs[index], RealValues{core.outputs[index], output, false});
      if (!is_exact) rounded_outputs.push_back(index);
    }
    const std::vector<ValueId> results = core.outputs;
    if (activation != nullptr) core.outputs.front() = add_float_value(node.outputs.front(), "/preactivation");
    const ValueId unclamped_result = core.outputs.front();
    graph_.nodes.push_back(std::move(core));
    if (activation != nullptr)
      graph_.nodes.push_back(make_part(node.outputs.front(), *activation, unclamped_result, results.front()));
    for (const size_t index : rounded_outputs) {
      add_conversion(node.outputs[index], kQuantiser, results[index], node.outputs[index],
                     get_quantisation(node, PortKind::output, index));
    }
  }

  const Graph source_;
  Graph graph_;
  std::map<ValueId, RealValues> real_values_;
};

}  // namespace

Graph expand_operators(const Graph& model, const Graph& other) { return OperatorExpander(model).expand(&other); }

}  // namespace tensorblame::tflite
