#include "analysis/inputs/size_probe.h"

#include <fmt/format.h>

#include <algorithm>

#include "analysis/core/noop_operator.h"
#include "executor/executor.h"
#include "graph/dependence.h"
#include "kernels/convert.h"
#include "kernels/tensor_manipulation.h"
#include "tensorblame/error.h"

namespace tensorblame::inputs {
namespace {

// Returns the integer attributes and the small integer operands of `node`, any of which may contain sizes.
std::vector<Shape> list_integer_arguments(const Node& node, std::span<const Value> operands) {
  std::vector<Shape> arguments;
  for (const Attribute& attribute : node.attributes) {
    if (const auto* number = std::get_if<int64_t>(&attribute.value)) arguments.push_back({*number});
    if (const auto* numbers = std::get_if<Shape>(&attribute.value)) arguments.push_back(*numbers);
  }
  for (const Value& operand : operands) {
    const Tensor& tensor = operand.tensor;
    if (tensor && !is_float(tensor.type()) && tensor.rank() <= 1 && tensor.count() <= kMaxLiteralElementCount)
      arguments.push_back(to_ints(tensor));
  }
  return arguments;
}

// Returns a key that determines the shapes and types of the results of `node`.
std::string format_shape_signature(const Node& node, std::span<const Value> operands) {
  std::string signature = node.op_type;
  for (const Attribute& attribute : node.attributes) {
    const auto* text = std::get_if<std::string>(&attribute.value);
    signature += fmt::format(" {}={}", attribute.name, text == nullptr ? "" : *text);
  }
  for (const Shape& argument : list_integer_arguments(node, operands)) signature += to_string(argument);
  for (const Value& operand : operands) {
    const Tensor& tensor = operand.tensor;
    signature += tensor ? fmt::format(" {}{}", get_dtype_name(tensor.type()), to_string(tensor.shape())) : " none";
  }
  for (const ValueId output : node.outputs) signature += output == kNoValue ? '0' : '1';
  return signature;
}

void record_node_sizes(const Node& node, std::span<const Value> operands, ProbeResult& result) {
  result.axis_sizes.clear();
  result.element_counts.clear();
  for (const Value& operand : operands) {
    if (!operand.tensor) continue;
    result.axis_sizes.insert(result.axis_sizes.end(), operand.tensor.shape().begin(), operand.tensor.shape().end());
    result.element_counts.push_back(operand.tensor.count());
  }
  for (const Shape& argument : list_integer_arguments(node, operands)) {
    int64_t sum = 0;
    double product = 1;
    for (const int64_t number : argument) {
      const int64_t size = std::clamp<int64_t>(number, 0, kMaxElements);
      result.axis_sizes.push_back(size);
      sum += size;
      product *= static_cast<double>(std::max<int64_t>(size, 1));
    }
    result.axis_sizes.push_back(sum);  // the parts of a split
    result.element_counts.push_back(static_cast<int64_t>(std::min(product, static_cast<double>(kMaxElements))));
  }
}

}  // namespace

SizeProbe::SizeProbe(const Graph& model) : model_(model), scheduled_graph_(model) {
  for (Node& node : scheduled_graph_.nodes) {
    if (node.has_trait(kContraction)) replace_with_noop(node);
  }
}

std::vector<Value> SizeProbe::run_contraction(const Node& node, std::span<const Value> operands) {
  const std::string signature = format_shape_signature(node, operands);
  if (const auto entry = placeholders_by_signature_.find(signature); entry != placeholders_by_signature_.end())
    return entry->second;
  NodeLog log;
  std::vector<Value> results = run_node(model_, node, operands, {}, log);
  for (Value& placeholder : placeholders_by_signature_[signature] = results) {
    if (placeholder.tensor) placeholder = full(placeholder.tensor.shape(), 1, placeholder.tensor.type());
  }
  return results;
}

ProbeResult SizeProbe::run_model(std::span<const Tensor> inputs) {
  ProbeResult result;
  std::vector<Value> contraction_results;
  RunOptions options{.precision_policy = make_exact_policy(model_)};
  options.on_node_started = [&](NodeId id, std::span<const Value> operands) {
    const Node& node = model_.nodes[id];
    ++result.started_node_count;
    record_node_sizes(node, operands, result);
    if (node.has_trait(kContraction)) contraction_results = run_contraction(node, operands);
  };
  options.on_node_finished = [&](NodeId id, std::span<Value> outputs, const NodeLog&) {
    if (model_.nodes[id].has_trait(kContraction)) std::ranges::move(contraction_results, outputs.begin());
  };
  try {
    run_graph(scheduled_graph_, std::vector<Value>(inputs.begin(), inputs.end()), options);
  } catch (const Error& error) {
    if (dynamic_cast<const Unsupported*>(&error) == nullptr) return result;
  }
  return {.started_node_count = ProbeResult::kCompleted};
}

}  // namespace tensorblame::inputs
