#include "analysis/root_cause/slice_evaluator.h"

#include <algorithm>
#include <cmath>

#include "analysis/root_cause/enum_values.h"
#include "numerics/error_model.h"
#include "numerics/scaled_distance.h"
#include "numerics/search_limits.h"
#include "tensorblame/error.h"

namespace tensorblame {
namespace {

void assign_attribute(Node& node, const Attribute& attribute) {
  std::erase_if(node.attributes, [&](const Attribute& existing) { return existing.name == attribute.name; });
  node.attributes.push_back(attribute);
}

}  // namespace

SliceEvaluator::SliceEvaluator(const BackwardSlice& slice, const std::vector<bool>& operands)
    : slice_(slice),
      operands_(operands),
      graph_(slice.graph),
      values_(graph_.values.size()),
      attributes_(graph_.nodes.size()),
      node_costs_(graph_.nodes.size(), kPerNodeCost) {
  int64_t retained_count = 0;
  RunOptions options{.precision_policy = [&](NodeId id) { return slice.precision_config[id]; },
                     .record_attributes = true};
  options.on_node_started = [&](NodeId id, std::span<const Value> inputs) {
    if (!graph_.nodes[id].has_trait(kContraction)) return;
    for (const Value& factor : inputs.first(std::min<size_t>(inputs.size(), 2)))
      node_costs_[id] += factor.tensor.count();
  };
  options.on_node_finished = [&](NodeId id, std::span<const Value> outputs, const NodeLog& log) {
    const Node& node = graph_.nodes[id];
    attributes_[id] = log.resolved_attributes;
    for (size_t index = 0; index < outputs.size(); ++index) {
      if (node.outputs[index] == kNoValue) continue;
      node_costs_[id] += outputs[index].tensor.count() * get_node_depth(node);
      retained_count += outputs[index].tensor.count();
      if (retained_count <= kMaxRetainedElements) values_[node.outputs[index]] = outputs[index];
    }
    slice_cost_ += node_costs_[id];
  };
  result_ = flatten_value(run_graph(graph_, KnownValues(), options).front());
}

Tensor SliceEvaluator::get_operand(NodeId id, size_t input_index) const {
  const ValueId input = graph_.nodes[id].inputs[input_index];
  return input != kNoValue && operands_[input] ? graph_.values[input].constant : Tensor();
}

Tensor SliceEvaluator::get_output(NodeId id) const {
  const std::vector<ValueId>& outputs = graph_.nodes[id].outputs;
  return outputs.empty() || outputs[0] == kNoValue ? Tensor() : values_[outputs[0]].tensor;
}

Tensor SliceEvaluator::evaluate(std::span<const Assignment> assignments, const TensorCallback& on_tensor) {
  return compute_value(graph_.outputs.front(), assignments, on_tensor);
}

bool SliceEvaluator::preserves_shape(std::span<const Assignment> assignments) {
  const NodeId id = assignments.front().node;
  const Tensor original = get_output(id);
  const Tensor changed = original ? compute_value(graph_.nodes[id].outputs[0], assignments, {}) : Tensor();
  return changed && changed.shape() == original.shape();
}

KnownValues SliceEvaluator::select_unchanged_values(std::span<const Assignment> assignments) const {
  std::vector<bool> is_changed(graph_.nodes.size());
  for (const Assignment& assignment : assignments) is_changed[assignment.node] = true;
  KnownValues known_values;
  for (size_t id = 0; id < graph_.nodes.size(); ++id) {
    for (const ValueId output : graph_.nodes[id].outputs) {
      if (output == kNoValue) continue;
      if (!is_changed[id] && values_[output]) known_values.emplace_back(output, values_[output]);
      if (!is_changed[id]) continue;
      for (const NodeId consumer : graph_.values[output].consumers) is_changed[consumer] = true;
    }
  }
  return known_values;
}

Tensor SliceEvaluator::compute_value(ValueId requested, std::span<const Assignment> assignments,
                                     const TensorCallback& on_tensor) {
  for (const Assignment& assignment : assignments) {
    if (assignment.input_index < 0) assign_attribute(graph_.nodes[assignment.node], assignment.value);
  }
  RunOptions options{.precision_policy = [&](NodeId id) { return slice_.precision_config[id]; }};
  options.on_node_started = [&](NodeId id, std::span<Value> inputs) {
    trial_cost_ += node_costs_[id];
    for (const Assignment& assignment : assignments) {
      if (assignment.node == id && assignment.input_index >= 0)
        inputs[assignment.input_index] = std::get<Tensor>(assignment.value.value);
    }
  };
  options.on_node_finished = [&](NodeId id, std::span<const Value> outputs, const NodeLog&) {
    if (on_tensor && !outputs.empty() && outputs[0].tensor) on_tensor(id, outputs[0].tensor);
  };
  Tensor result;
  try {
    result = flatten_value(
        GraphExecution(graph_, select_unchanged_values(assignments), {requested}, options).take_value(requested));
  } catch (const Error&) {
    result = {};  // the assignments are invalid
  }
  for (const Assignment& assignment : assignments)
    graph_.nodes[assignment.node].attributes = slice_.graph.nodes[assignment.node].attributes;
  return result;
}

std::vector<std::string> SliceEvaluator::list_enum_values(NodeId id, const std::string& attribute) const {
  const Node& node = graph_.nodes[id];
  std::vector<Value> inputs;
  for (const ValueId input : node.inputs) {
    const bool is_constant = input != kNoValue && graph_.values[input].constant;
    inputs.push_back(input == kNoValue ? Value() : is_constant ? Value(graph_.values[input].constant) : values_[input]);
  }
  return find_enum_values(node, attribute, inputs, slice_.precision_config[id]);
}

SliceComparison::SliceComparison(const SubgraphMismatch& subgraphs)
    : subgraphs_(subgraphs),
      reference_(subgraphs.reference, subgraphs.reference_operands),
      candidate_(subgraphs.candidate, subgraphs.candidate_operands) {
  if (subgraphs.layout.slice || reference_.result().count() == candidate_.result().count())
    initial_error_ = compute_distance(subgraphs.layout.apply(reference_.result()), candidate_.result()).rms;
}

std::optional<std::pair<Tensor, Tensor>> SliceComparison::align_results(Side side, const Tensor& result) const {
  if (!result) return std::nullopt;
  Tensor expected = side == Side::candidate ? reference_.result() : result;
  const Tensor& actual = side == Side::candidate ? result : candidate_.result();
  const LayoutTransform& layout = subgraphs_.layout;
  if (expected.shape() == layout.from && actual.shape() == layout.to && layout.is_applicable())
    expected = layout.apply(expected);
  if (expected.count() != actual.count()) return std::nullopt;
  return std::pair(expected, actual);
}

Distance SliceComparison::measure_error(Side side, const Tensor& result) const {
  const auto results = align_results(side, result);
  return results ? compute_distance(results->first, results->second) : Distance{HUGE_VAL, HUGE_VAL};
}

bool SliceComparison::is_repaired(const Distance& error) const {
  return is_error_removed(initial_error_, error, subgraphs_.noise);
}

bool SliceComparison::is_conclusive(const Distance& error) const {
  return error.rms < initial_error_ / kConclusiveErrorReduction;
}

}  // namespace tensorblame
