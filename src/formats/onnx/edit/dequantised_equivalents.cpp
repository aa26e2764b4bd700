#include <algorithm>
#include <span>
#include <utility>

#include "formats/onnx/attributes.h"
#include "formats/onnx/edit/revise.h"

namespace tensorblame::onnx {
namespace {

class DequantisedEquivalentFinder {
 public:
  explicit DequantisedEquivalentFinder(const Graph& graph) : graph_(graph) {}

  std::optional<DequantisedEquivalent> match_matmul_n_bits(NodeId id) const {
    const Node& node = graph_.nodes[id];
    constexpr size_t kBiasInputIndex = 5;
    if (node.op_type != "MatMulNBits" || node.inputs.size() < 2 || node.outputs.size() != 1) return std::nullopt;
    if (node.inputs.size() > kBiasInputIndex && node.inputs[kBiasInputIndex] != kNoValue) return std::nullopt;
    DequantisedEquivalent equivalent{
        .nodes = {id}, .contraction = make_standard_node(node, "MatMul", {node.inputs[0], node.inputs[1]})};
    equivalent.contraction.attributes.clear();
    return equivalent;
  }

  // Matches Cast(MatMulInteger(quantised_input, weight, zero_point, weight_zero_point)) * (scale * weight_scale).
  std::optional<DequantisedEquivalent> match_dynamic_quantisation(NodeId id) const {
    const Node& node = graph_.nodes[id];
    const bool is_convolution = node.op_type == "ConvInteger";
    if ((!is_convolution && node.op_type != "MatMulInteger") || node.inputs.size() != 4) return std::nullopt;
    const NodeId quantiser = find_producer(node.inputs[0], "DynamicQuantizeLinear");
    const NodeId cast = find_sole_consumer(id, "Cast");
    const NodeId rescale_node = find_sole_consumer(cast, "Mul");
    if (quantiser == kNoNode || rescale_node == kNoNode) return std::nullopt;
    const Node& quantiser_node = graph_.nodes[quantiser];
    const NodeId scale_product_node =
        find_producer(get_other_operand(rescale_node, graph_.nodes[cast].outputs[0]), "Mul");
    if (scale_product_node == kNoNode || quantiser_node.outputs.size() != 3 ||
        node.inputs[2] != quantiser_node.outputs[2])
      return std::nullopt;
    const std::vector<ValueId> weight_inputs = {
        node.inputs[1], get_other_operand(scale_product_node, quantiser_node.outputs[1]), node.inputs[3]};
    if (!std::ranges::all_of(weight_inputs,
                             [&](ValueId input) { return input != kNoValue && graph_.values[input].constant; })) {
      return std::nullopt;
    }
    DequantisedEquivalent equivalent{.nodes = {id, cast, rescale_node},
                                     .contraction = make_standard_node(node, is_convolution ? "Conv" : "MatMul",
                                                                       {quantiser_node.inputs[0], weight_inputs[0]}),
                                     .decoder = make_standard_node(node, "DequantizeLinear", weight_inputs)};
    equivalent.contraction.outputs = graph_.nodes[rescale_node].outputs;
    equivalent.decoder.attributes = {{"axis", int64_t{is_convolution ? 0 : -1}}};
    equivalent.decoder.outputs.clear();
    return equivalent;
  }

  // Matches DequantizeLinear(Gather(table, indices), scale, zero_point) with one scale for the whole table.
  std::optional<DequantisedEquivalent> match_quantised_table(NodeId id) const {
    const Node& node = graph_.nodes[id];
    if (node.op_type != "Gather" || node.inputs.size() != 2 || node.inputs[0] == kNoValue) return std::nullopt;
    const NodeId dequantiser = find_sole_consumer(id, "DequantizeLinear");
    if (dequantiser == kNoNode || !graph_.values[node.inputs[0]].constant) return std::nullopt;
    DequantisedEquivalent equivalent{
        .nodes = {id, dequantiser}, .contraction = node, .decoder = graph_.nodes[dequantiser]};
    const auto is_scalar_or_absent = [&](ValueId input) {
      return input == kNoValue || (graph_.values[input].constant && graph_.values[input].constant.count() == 1);
    };
    if (!std::ranges::all_of(std::span(equivalent.decoder.inputs).subspan(1), is_scalar_or_absent)) return std::nullopt;
    equivalent.contraction.outputs = std::exchange(equivalent.decoder.outputs, {});
    equivalent.decoder.inputs[0] = node.inputs[0];
    return equivalent;
  }

 private:
  static Node make_standard_node(Node node, const std::string& op_type, std::vector<ValueId> inputs) {
    constexpr int64_t kAnyOpset = 13;  // MatMul, Conv and DequantizeLinear are the same in every opset
    node.op_type = op_type;
    node.domain.clear();
    node.inputs = std::move(inputs);
    resolve_operator(node, "", {{"", kAnyOpset}});
    return node;
  }

  NodeId find_producer(ValueId id, std::string_view op_type) const {
    const NodeId producer = id == kNoValue ? kNoNode : graph_.values[id].producer;
    return producer != kNoNode && graph_.nodes[producer].op_type == op_type ? producer : kNoNode;
  }

  NodeId find_sole_consumer(NodeId id, std::string_view op_type) const {
    if (id == kNoNode || graph_.nodes[id].outputs.size() != 1) return kNoNode;
    const ValueId output = graph_.nodes[id].outputs[0];
    if (output == kNoValue || std::ranges::count(graph_.outputs, output) > 0) return kNoNode;
    const std::vector<NodeId>& consumers = graph_.values[output].consumers;
    return consumers.size() == 1 && graph_.nodes[consumers[0]].op_type == op_type ? consumers[0] : kNoNode;
  }

  ValueId get_other_operand(NodeId id, ValueId known_operand) const {
    const std::vector<ValueId>& inputs = graph_.nodes[id].inputs;
    if (inputs.size() != 2 || std::ranges::count(inputs, known_operand) != 1) return kNoValue;
    return inputs[inputs[0] == known_operand ? 1 : 0];
  }

  const Graph& graph_;
};

}  // namespace

std::vector<DequantisedEquivalent> find_dequantised_equivalents(const Graph& graph) {
  const DequantisedEquivalentFinder finder(graph);
  std::vector<DequantisedEquivalent> equivalents;
  for (NodeId id = 0; id < std::ssize(graph.nodes); ++id) {
    if (std::optional<DequantisedEquivalent> equivalent = finder.match_matmul_n_bits(id))
      equivalents.push_back(*std::move(equivalent));
    if (std::optional<DequantisedEquivalent> equivalent = finder.match_dynamic_quantisation(id))
      equivalents.push_back(*std::move(equivalent));
    if (std::optional<DequantisedEquivalent> equivalent = finder.match_quantised_table(id))
      equivalents.push_back(*std::move(equivalent));
  }
  return equivalents;
}

}  // namespace tensorblame::onnx
