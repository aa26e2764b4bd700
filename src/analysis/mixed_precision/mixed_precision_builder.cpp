#include "analysis/mixed_precision/mixed_precision_builder.h"

#include <algorithm>
#include <utility>

#include "analysis/mixed_precision/subgraphs.h"
#include "kernels/convert.h"

namespace tensorblame::repair {

namespace {

Tensor convert_weight(const Tensor& weight, DType type) {
  return can_represent_all(type, weight.storage()) ? weight.with_type(type) : encode_tensor(weight, type);
}

}  // namespace

class MixedPrecisionBuilder::RevisionBuilder {
 public:
  RevisionBuilder(MixedPrecisionBuilder& builder, const PrecisionAssignment& assignment)
      : builder_(builder),
        profile_(builder.profile_),
        graph_(profile_.graph()),
        high_precision_(assignment.high_precision),
        values_(graph_.values.size()) {
    result_.graph = graph_.copy_metadata();
    result_.graph.values = graph_.values;
    result_.graph.inputs = graph_.inputs;
    result_.graph.outputs = graph_.outputs;
    for (ValueId id = 0; id < std::ssize(values_); ++id) {
      result_.value_origins.push_back(values_[id].source = id);
      if (profile_.type(id)) result_.graph.values[id].type = profile_.type(id);
    }
    for (const ValueId id : assignment.rounded_values) values_[id].is_rounded = true;
  }

  RevisedGraph build_graph() {
    resolve_sources();
    for (ValueId id = 0; id < std::ssize(values_); ++id) {
      if (graph_.values[id].producer == kNoNode) register_value(id, id);
    }
    for (NodeId id = 0; id < std::ssize(graph_.nodes); ++id) {
      if (high_precision_[id] && profile_.find_dequantised_equivalent(id) != nullptr) {
        add_dequantised_equivalent(id);
      } else if (is_removed_quantiser(id)) {
        replace_quantiser(id);
      } else if (profile_.role(id) != ConversionRole::cast) {
        add_node(id);
      }
    }
    result_.graph.link_nodes();
    return std::move(result_);
  }

 private:
  // The state of one value of the original graph.
  struct ValueState {
    ValueId source = kNoValue;     // after skipping casts and removed quantisers
    std::vector<ValueId> aliases;  // the values that have this value as `source`
    bool is_type_fixed = false;    // the value must exist with its declared type
    bool is_defined = false;       // the value's id is one of `versions`
    bool is_rounded = false;
    std::vector<ValueId> versions;  // one per type; the others are converted from the first
    ValueId restored_weight = kNoValue;
  };

  bool is_removed_quantiser(NodeId id) const {
    const Node& node = graph_.nodes[id];
    return high_precision_[id] && node.has_trait(kQuantises | kDequantises);
  }

  // Returns the removed quantiser that feeds the dequantiser `node`, or kNoNode if `node` decodes a weight.
  NodeId find_removed_quantiser(const Node& node) const {
    const NodeId producer = graph_.values[node.inputs[0]].producer;
    return producer != kNoNode && is_removed_quantiser(producer) ? producer : kNoNode;
  }

  void resolve_sources() {
    for (const ValueId id : graph_.outputs) values_[id].is_type_fixed = true;
    for (NodeId id = 0; id < std::ssize(graph_.nodes); ++id) {
      const Node& node = graph_.nodes[id];
      ValueId source_id = profile_.role(id) == ConversionRole::cast ? node.inputs[0] : kNoValue;
      if (is_removed_quantiser(id) && node.has_trait(kDequantises)) {
        const NodeId quantiser = find_removed_quantiser(node);
        if (quantiser != kNoNode && !profile_.find_fused_activation(quantiser))
          source_id = graph_.nodes[quantiser].inputs[0];
      }
      if (source_id != kNoValue) {
        values_[node.outputs[0]].source = values_[source_id].source;
        values_[values_[source_id].source].aliases.push_back(node.outputs[0]);
      }
      for (const ValueId input : node.inputs) {
        if (input != kNoValue && profile_.role(id) == ConversionRole::opaque) values_[input].is_type_fixed = true;
      }
    }
  }

  std::optional<DType>& get_value_type(ValueId id) { return result_.graph.values[id].type; }

  ValueId create_value(ValueId original_id, DType type, Tensor constant = {}) {
    result_.value_origins.push_back(original_id);
    return result_.graph.add_value(
        {.name = graph_.values[original_id].name, .type = type, .constant = std::move(constant)});
  }

  // Claims an undefined alias of `source` with `type`: a fixed-type value, otherwise a cast output. kNoValue if none
  // exists.
  ValueId claim_alias(ValueId source, DType type, bool only_fixed_type) {
    for (const bool require_fixed_type : {true, false}) {
      for (const ValueId alias : values_[source].aliases) {
        ValueState& alias_state = values_[alias];
        const bool is_eligible =
            require_fixed_type ? alias_state.is_type_fixed : !only_fixed_type && is_cast_output(alias);
        if (!is_eligible || alias_state.is_defined || profile_.type(alias) != type) continue;
        alias_state.is_defined = true;
        return alias;
      }
    }
    return kNoValue;
  }

  bool is_cast_output(ValueId id) const {
    return id < std::ssize(values_) && graph_.values[id].producer != kNoNode &&
           profile_.role(graph_.values[id].producer) == ConversionRole::cast;
  }

  // Returns the value in which an editable node stores its output `id` with `type`.
  ValueId allocate_output(ValueId id, DType type) {
    const bool is_type_fixed = values_[id].is_type_fixed;
    if (values_[id].is_rounded || (is_type_fixed && profile_.type(id) != type)) return create_value(id, type);
    if (const ValueId alias = is_type_fixed ? kNoValue : claim_alias(id, type, true); alias != kNoValue) return alias;
    get_value_type(id) = type;
    return id;
  }

  void emit_node(Node node, NodeId original_id) {
    result_.graph.nodes.push_back(std::move(node));
    result_.node_origins.push_back(original_id);
  }

  void emit_conversion(ValueId source, ValueId input_id, ValueId output_id) {
    const DType type = *get_value_type(output_id);
    const bool lowers_constant =
        result_.graph.values[input_id].constant && get_value_type(input_id) != type && type == profile_.low_type();
    Node node = lowers_constant && profile_.is_representable(source)
                    ? make_packing_node(type)
                    : make_cast_node(
                          type, lowers_constant && profile_.rules().saturates_constants && !is_cast_output(output_id));
    node.name =
        is_cast_output(output_id) ? graph_.nodes[graph_.values[output_id].producer].name : graph_.values[source].name;
    node.inputs = {input_id};
    node.outputs = {output_id};
    emit_node(std::move(node), is_cast_output(output_id) ? graph_.values[output_id].producer : kNoNode);
  }

  // Records that `result_id` holds the original value `id`.
  void register_value(ValueId id, ValueId result_id) {
    ValueState& value = values_[id];
    value.is_defined = result_id == id;
    value.versions = {result_id};
    if (value.is_rounded) value.versions = {get_typed_version(id, profile_.low_type())};
    const auto define_fixed_type_value = [&](ValueId target_id) {
      if (!values_[target_id].is_type_fixed || std::exchange(values_[target_id].is_defined, true)) return;
      emit_conversion(id, value.versions.front(), target_id);
      value.versions.push_back(target_id);
    };
    define_fixed_type_value(id);
    std::ranges::for_each(value.aliases, define_fixed_type_value);
  }

  ValueId get_typed_version(ValueId source, DType type) {
    std::vector<ValueId>& versions = values_[source].versions;
    for (const ValueId id : versions) {
      if (get_value_type(id) == type) return id;
    }
    const ValueId primary_version = versions.front();
    // A constant that the model casts at run time retains its narrow dtype in the file. A lowered constant needs no
    // cast.
    const bool lowers_constant = graph_.values[source].constant && type == profile_.low_type();
    ValueId id = lowers_constant && profile_.mode() != RangeProfile::ConversionMode::raise
                     ? kNoValue
                     : claim_alias(source, type, false);
    if (id == kNoValue)
      id = create_value(source, type, lowers_constant ? builder_.get_encoded_weight(source) : Tensor());
    if (!result_.graph.values[id].constant) emit_conversion(source, primary_version, id);
    return versions.emplace_back(id);
  }

  ValueId resolve_operand(NodeId consumer, size_t port_index, DType compute_type) {
    const ValueId id = graph_.nodes[consumer].inputs[port_index];
    const ConversionRole role = profile_.role(consumer);
    if (id == kNoValue || role == ConversionRole::opaque || !profile_.type(id)) return id;
    const ValueId source = values_[id].source;
    ValueState& value = values_[source];
    if (role == ConversionRole::any_type) return value.versions.front();
    if (role != ConversionRole::convertible || !profile_.is_convertible_input(consumer, port_index))
      return get_typed_version(source, *profile_.type(id));
    const bool uses_reference_weight = high_precision_[consumer] && profile_.type(source) != compute_type &&
                                       !value.is_rounded && graph_.values[source].constant &&
                                       profile_.reference_constant(source);
    if (!uses_reference_weight) return get_typed_version(source, compute_type);
    if (value.restored_weight == kNoValue)
      value.restored_weight =
          create_value(source, compute_type, profile_.reference_constant(source).with_type(compute_type));
    return value.restored_weight;
  }

  void convert_attribute_types(Node& node, DType type) const {
    for (Attribute& attribute : node.attributes) {
      auto* value = std::get_if<Tensor>(&attribute.value);
      if (value == nullptr || !profile_.is_convertible_type(value->type()) || value->type() == type) continue;
      *value = round_to(*value, type, {.saturate = profile_.rules().saturates_constants});
    }
  }

  void add_node(NodeId id) {
    const Node& original_node = graph_.nodes[id];
    const ConversionRole role = profile_.role(id);
    const DType type = high_precision_[id] ? DType::f32 : profile_.low_type();
    Node node = original_node;
    if (role == ConversionRole::convertible && is_cast(original_node)) {
      const Node conversion = make_cast_node(type, false);
      node.op = conversion.op;
      node.attributes = conversion.attributes;
      node.inputs.resize(1);
    } else if (role == ConversionRole::convertible) {
      convert_attribute_types(node, type);
      lower_subgraphs(node, type, profile_.rules());
    }
    for (size_t port_index = 0; port_index < node.inputs.size(); ++port_index)
      node.inputs[port_index] = resolve_operand(id, port_index, type);
    for (size_t port_index = 0; port_index < node.outputs.size() && role != ConversionRole::opaque; ++port_index) {
      const std::optional<DType> declared_type = profile_.type(original_node.outputs[port_index]);
      const bool is_convertible = role == ConversionRole::convertible && profile_.is_convertible_output(id, port_index);
      if (declared_type)
        node.outputs[port_index] =
            allocate_output(original_node.outputs[port_index], is_convertible ? type : *declared_type);
    }
    const std::vector<ValueId> output_ids = node.outputs;
    emit_node(std::move(node), id);
    for (size_t port_index = 0; port_index < output_ids.size(); ++port_index) {
      if (output_ids[port_index] != kNoValue) register_value(original_node.outputs[port_index], output_ids[port_index]);
    }
  }

  void add_dequantised_equivalent(NodeId id) {
    const auto& [equivalent, weight] = *profile_.find_dequantised_equivalent(id);
    if (id != equivalent->nodes.back()) return;
    Node node = equivalent->contraction;
    const ValueId result = node.outputs[0];
    const DType type = *profile_.type(result);
    ValueId& weight_id = node.inputs[get_weight_index(*equivalent)];
    ValueId& operand_id = node.inputs[1 - get_weight_index(*equivalent)];
    operand_id =
        get_typed_version(values_[operand_id].source, node.has_trait(kGather) ? *profile_.type(operand_id) : type);
    ValueId& restored_weight = values_[weight_id].restored_weight;  // shared by all consumers of the weight
    if (restored_weight == kNoValue) restored_weight = create_value(weight_id, type, convert_weight(weight, type));
    weight_id = restored_weight;
    const ValueId result_id = node.outputs[0] = allocate_output(result, type);
    emit_node(std::move(node), equivalent->nodes.front());
    register_value(result, result_id);
  }

  void replace_quantiser(NodeId id) {
    const Node& node = graph_.nodes[id];
    const ValueId output = node.outputs[0];
    if (node.has_trait(kQuantises) || values_[output].source != output) return;
    const DType type = *profile_.type(output);
    if (const NodeId quantiser = find_removed_quantiser(node); quantiser != kNoNode) {
      Node clamp_node = make_clip_node(*profile_.find_fused_activation(quantiser));
      clamp_node.name = node.name;
      clamp_node.inputs = {get_typed_version(values_[graph_.nodes[quantiser].inputs[0]].source, type)};
      clamp_node.outputs = {output};
      emit_node(std::move(clamp_node), kNoNode);
    } else {
      result_.graph.values[output].constant = convert_weight(profile_.reference_constant(output), type);
    }
    register_value(output, output);
  }

  MixedPrecisionBuilder& builder_;
  const RangeProfile& profile_;
  const Graph& graph_;
  const std::vector<bool>& high_precision_;
  std::vector<ValueState> values_;
  RevisedGraph result_;
};

RevisedGraph MixedPrecisionBuilder::build_revision(const PrecisionAssignment& assignment) {
  return RevisionBuilder(*this, assignment).build_graph();
}

Tensor MixedPrecisionBuilder::get_encoded_weight(ValueId id) {
  if (const auto cache_entry = encoded_weights_.find(id); cache_entry != encoded_weights_.end())
    return cache_entry->second;
  const Tensor& weight = profile_.graph().values[id].constant;
  const auto byte_count = static_cast<size_t>(weight.count() * get_dtype_info(profile_.low_type()).bits / 8);
  if (byte_count >= available_bytes_ || !profile_.is_representable(id)) return {};
  available_bytes_ -= byte_count;
  const Tensor& result = encoded_weights_[id] = encode_tensor(weight, profile_.low_type());
  weight.buffer()->release_pages();
  return result;
}

}  // namespace tensorblame::repair
