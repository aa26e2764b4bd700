#include "analysis/triage/node_kinds.h"

#include <fmt/format.h>

#include <algorithm>
#include <optional>

#include "analysis/triage/grouping_limits.h"
#include "executor/executor.h"
#include "graph/dependence.h"
#include "graph/subgraph.h"
#include "kernels/convert.h"
#include "numerics/search_limits.h"
#include "tensorblame/error.h"

namespace tensorblame {
namespace {

using ValueTypeList = std::vector<std::optional<TensorType>>;

ValueTypeList get_declared_types(const Graph& graph) {
  ValueTypeList types(graph.values.size());
  for (size_t id = 0; id < types.size(); ++id) {
    const ValueInfo& value = graph.values[id];
    if (value.constant) {
      types[id] = {value.constant.type(), value.constant.shape()};
    } else if (value.type && value.shape) {
      types[id] = {*value.type, Shape(value.shape->size(), 1)};
    }
  }
  return types;
}

std::vector<ResolvedAttribute> get_explicit_attributes(const Node& node) {
  std::vector<ResolvedAttribute> attributes;
  for (const Attribute& attribute : node.attributes) {
    if (const auto* number = std::get_if<int64_t>(&attribute.value)) {
      attributes.push_back({attribute.name, std::to_string(*number)});
    } else if (const auto* text = std::get_if<std::string>(&attribute.value)) {
      attributes.push_back({attribute.name, *text});
    }
  }
  return attributes;
}

// Appends `attributes` to `features`: explicit attributes before defaults, and scalars before lists.
void add_attribute_features(const Node& node, std::vector<ResolvedAttribute> attributes,
                            std::vector<std::string>& features) {
  std::ranges::stable_sort(attributes, {}, [&](const ResolvedAttribute& attribute) {
    const bool is_default = std::ranges::count(node.attributes, attribute.name, &Attribute::name) == 0;
    return std::pair(is_default, attribute.text.starts_with('['));
  });
  for (const ResolvedAttribute& attribute : attributes) {
    const std::string feature = fmt::format("{}={}", attribute.name, attribute.text);
    const bool has_usable_value =
        !attribute.text.empty() && attribute.text != "[]" && attribute.text.size() <= kMaxAttributeValueLength;
    if (has_usable_value && std::ranges::count(features, feature) == 0) features.push_back(feature);
  }
}

NodeKind compute_node_kind(const Graph& graph, const Node& node, std::vector<ResolvedAttribute> attributes,
                           const ValueTypeList& types) {
  NodeKind kind{node.op_type};
  std::vector<std::string>& features = kind.features;
  add_attribute_features(node, std::move(attributes), features);
  const auto get_operand_type = [&](const std::vector<ValueId>& ids, size_t index) {
    return index < ids.size() && ids[index] != kNoValue && types[ids[index]] ? &*types[ids[index]] : nullptr;
  };
  const size_t input_count = std::min(node.inputs.size() - node.capture_count, kMaxFeatureInputCount);
  const TensorType* first_type = get_operand_type(node.inputs, 0);
  const auto add_type_feature = [&](const std::string& label, const TensorType* tensor_type) {
    if (tensor_type == nullptr ||
        (tensor_type != first_type && first_type != nullptr && tensor_type->type == first_type->type))
      return;
    features.push_back(fmt::format("{}={}", label, get_dtype_name(tensor_type->type)));
  };
  add_type_feature("type", first_type);
  add_type_feature("result", get_operand_type(node.outputs, 0));
  for (size_t index = 1; index < input_count; ++index)
    add_type_feature(fmt::format("input {} type", index), get_operand_type(node.inputs, index));
  for (size_t index = 1; index < input_count; ++index) {
    if (node.inputs[index] == kNoValue) continue;
    const Tensor& literal = graph.values[node.inputs[index]].constant;
    features.push_back(fmt::format("input {} given", index));
    // Constant axes, steps and exponents are treated as attributes.
    if (!literal || literal.count() == 0 || literal.count() > (is_float(literal.type()) ? 1 : kMaxLiteralElementCount))
      continue;
    const std::string values = fmt::format("{:g}", fmt::join(to_floats(literal), ", "));
    features.push_back(fmt::format("input {}={}", index, literal.count() == 1 ? values : '[' + values + ']'));
  }
  if (first_type != nullptr) features.push_back(fmt::format("rank={}", first_type->shape.size()));
  if (first_type != nullptr && get_element_count(first_type->shape) == 0) features.emplace_back("empty input");
  if (const TensorType* second_type = get_operand_type(node.inputs, 1);
      first_type != nullptr && second_type != nullptr && second_type->shape.size() != first_type->shape.size()) {
    features.push_back(fmt::format("input 1 rank={}", second_type->shape.size()));
  }
  if (const auto opset = graph.opsets.find(node.domain); opset != graph.opsets.end()) {
    features.push_back(fmt::format("{}opset={}", node.domain.empty() ? "" : node.domain + ' ', opset->second));
  }
  return kind;
}

}  // namespace

std::vector<NodeKind> compute_node_kinds(const Graph& graph, std::span<const Tensor> inputs) {
  ValueTypeList types = get_declared_types(graph);
  std::vector<std::vector<ResolvedAttribute>> attributes(graph.nodes.size());
  std::ranges::transform(graph.nodes, attributes.begin(), get_explicit_attributes);
  const auto record_type = [&](ValueId id, const Tensor& tensor) {
    if (id != kNoValue && tensor) types[id] = {tensor.type(), tensor.shape()};
  };
  for (size_t index = 0; index < inputs.size(); ++index) record_type(graph.inputs[index], inputs[index]);
  RunOptions options{.precision_policy = make_declared_policy(), .record_attributes = true};
  options.on_node_finished = [&](NodeId id, std::span<const Value> outputs, const NodeLog& log) {
    attributes[id] = log.resolved_attributes;
    for (size_t index = 0; index < outputs.size(); ++index)
      record_type(graph.nodes[id].outputs[index], outputs[index].tensor);
  };
  try {
    run_graph(graph, std::vector<Value>(inputs.begin(), inputs.end()), options);
  } catch (const Error&) {
    // The report already contains this error.
  }
  std::vector<NodeKind> kinds;
  kinds.reserve(graph.nodes.size());
  for (size_t id = 0; id < graph.nodes.size(); ++id)
    kinds.push_back(compute_node_kind(graph, graph.nodes[id], std::move(attributes[id]), types));
  return kinds;
}

}  // namespace tensorblame
