#include "formats/tflite/quantisation.h"

#include <fmt/format.h>

#include <algorithm>

#include "kernels/convert.h"
#include "kernels/dequantise.h"
#include "kernels/tensor_manipulation.h"

namespace tensorblame::tflite {
namespace {

constexpr std::string_view kScaleSuffix = "_scale";
constexpr std::string_view kZeroPointSuffix = "_zero_point";

std::string get_parameter_name(PortKind kind, size_t index, std::string_view suffix) {
  return fmt::format("{}{}{}", kind == PortKind::input ? "input" : "output", index, suffix);
}

// Returns `parameter` in a shape that broadcasts to `x`.
Tensor expand_parameter(Tensor parameter, const Tensor& x) {
  if (parameter.rank() > 0) require_rank(x, parameter.rank(), "the quantised tensor");
  for (int axis = 0; axis < parameter.rank(); ++axis) {
    if (parameter.size(axis) == 1 || parameter.size(axis) == x.size(axis)) continue;
    parameter = expand_blocks(parameter, axis, divide_evenly(x.size(axis), parameter.size(axis)), x.size(axis));
  }
  return parameter;
}

void run_quantiser(OperatorContext& context) {
  context.set_output(quantise_values(context, context.input(0), {context.input(1), context.input(2)}));
}

void run_dequantiser(OperatorContext& context) {
  context.set_output(dequantise_levels(context.input(0), {context.input(1), context.input(2)}));
}

}  // namespace

constinit const Operator kQuantiser = {"QUANTIZE", run_quantiser, kQuantises};
constinit const Operator kDequantiser = {"DEQUANTIZE", run_dequantiser, kDequantises};

bool Quantisation::has_zero_scale() const { return scale.count() == 1 && to_float(scale) == 0; }

bool Quantisation::operator==(const Quantisation& other) const {
  if (!scale || !other.scale) return !scale && !other.scale;
  const auto are_equal = [](const Tensor& a, const Tensor& b) {
    return a.type() == b.type() && a.shape() == b.shape() && (a.buffer() == b.buffer() || to_floats(a) == to_floats(b));
  };
  return are_equal(scale, other.scale) && are_equal(zero_point, other.zero_point);
}

Quantisation get_quantisation(const Node& node, PortKind kind, size_t index) {
  const auto find_parameter = [&](std::string_view suffix) {
    const auto attribute =
        std::ranges::find(node.attributes, get_parameter_name(kind, index, suffix), &Attribute::name);
    return attribute == node.attributes.end() ? Tensor() : std::get<Tensor>(attribute->value);
  };
  return {find_parameter(kScaleSuffix), find_parameter(kZeroPointSuffix)};
}

Quantisation read_quantisation(OperatorContext& context, PortKind kind, size_t index) {
  const std::optional<Tensor> scale = context.find_attribute<Tensor>(get_parameter_name(kind, index, kScaleSuffix));
  if (!scale) return {};
  return {*scale, context.get_attribute<Tensor>(get_parameter_name(kind, index, kZeroPointSuffix))};
}

void add_quantisation(Node& node, PortKind kind, size_t index, const Quantisation& quantisation) {
  if (!quantisation) return;
  node.attributes.push_back({get_parameter_name(kind, index, kScaleSuffix), quantisation.scale});
  node.attributes.push_back({get_parameter_name(kind, index, kZeroPointSuffix), quantisation.zero_point});
}

bool is_quantisation_attribute(const Attribute& attribute) {
  return attribute.name.ends_with(kScaleSuffix) || attribute.name.ends_with(kZeroPointSuffix);
}

Quantisation find_value_quantisation(const Graph& graph, ValueId id) {
  const auto find_on_node = [&](NodeId node_id, PortKind kind) -> Quantisation {
    const Node& node = graph.nodes[node_id];
    const std::vector<ValueId>& ports = kind == PortKind::input ? node.inputs : node.outputs;
    const size_t index = std::ranges::find(ports, id) - ports.begin();
    if (node.op != (kind == PortKind::input ? &kDequantiser : &kQuantiser)) return get_quantisation(node, kind, index);
    return {graph.values[node.inputs[1]].constant, graph.values[node.inputs[2]].constant};
  };
  const ValueInfo& value = graph.values[id];
  Quantisation quantisation =
      value.producer == kNoNode ? Quantisation() : find_on_node(value.producer, PortKind::output);
  for (const NodeId consumer : value.consumers) {
    if (!quantisation) quantisation = find_on_node(consumer, PortKind::input);
  }
  return quantisation;
}

Tensor dequantise_levels(const Tensor& levels, const Quantisation& quantisation) {
  return dequantise_weight(levels, expand_parameter(quantisation.scale, levels),
                           expand_parameter(quantisation.zero_point, levels));
}

Tensor quantise_values(OperatorContext& context, const Tensor& values, const Quantisation& quantisation) {
  if (quantisation.has_zero_scale())
    return full(values.shape(), to_float(quantisation.zero_point), quantisation.zero_point.type());
  return context.quantise(values, expand_parameter(quantisation.scale, values),
                          expand_parameter(quantisation.zero_point, values), quantisation.zero_point.type());
}

}  // namespace tensorblame::tflite
