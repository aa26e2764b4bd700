#include "analysis/precision/near_ties.h"

#include <algorithm>
#include <map>
#include <span>
#include <utility>
#include <vector>

#include "analysis/core/diagnostics.h"
#include "analysis/precision/diagnostics.h"
#include "graph/dependence.h"
#include "kernels/convert.h"
#include "kernels/statistics.h"
#include "kernels/tensor_manipulation.h"
#include "numerics/error_model.h"
#include "numerics/relative_error.h"

namespace tensorblame {
namespace {

// The exact-mode result of one decision node.
struct Decision {
  std::vector<ValueId> operands;  // the inputs that are real-valued activations
  int64_t operand_element_count = 0;
  int operand_rank = 0;
  std::vector<Value> results;
};

struct FlipCount {
  int64_t flipped_count = 0;
  int64_t element_count = 0;
};

std::map<NodeId, Decision> record_exact_decisions(const ModelInstance& instance, const ConstantPairs& constants) {
  const Graph& graph = instance.graph;
  const std::vector<ValueCategory> categories = categorise_values(graph);
  const auto is_decision = [&](const Node& node) {
    return node.has_trait(kDiscontinuous) && produces_activation(node, categories);
  };
  std::map<NodeId, Decision> decisions;
  const std::vector<bool> is_required =
      find_required_nodes(graph, graph.outputs, std::vector<bool>(graph.values.size()));
  std::vector<ValueId> results;
  for (size_t id = 0; id < graph.nodes.size(); ++id) {
    if (is_required[id] && is_decision(graph.nodes[id])) append(results, graph.nodes[id].outputs);
  }
  std::erase(results, kNoValue);
  if (results.empty()) return decisions;
  RunOptions options{instance.create_policy({})};
  options.on_node_started = [&](NodeId id, std::span<const Value> inputs) {
    if (!is_decision(graph.nodes[id])) return;
    for (size_t index = 0; index < inputs.size(); ++index) {
      const Tensor& operand = inputs[index].tensor;
      const ValueId input = graph.nodes[id].inputs[index];
      if (!operand || !is_float(operand.storage()) || categories[input] != ValueCategory::activation) continue;
      Decision& decision = decisions[id];
      decision.operands.push_back(input);
      decision.operand_element_count = std::max(decision.operand_element_count, operand.count());
      decision.operand_rank = std::max(decision.operand_rank, operand.rank());
    }
  };
  options.on_node_finished = [&](NodeId id, std::span<const Value> outputs, const NodeLog&) {
    if (decisions.contains(id)) decisions[id].results.assign(outputs.begin(), outputs.end());
  };
  // Often the only decisions are those of a mask, which precede every layer.
  replace_outputs(instance, std::move(results)).run("testing for near-ties", options, constants.matched_values);
  return decisions;
}

// Compares the integer results, or all results of a node that has none. The values of a TopK always differ by rounding.
FlipCount count_flips(std::span<const Value> exact_results, std::span<const Value> results) {
  const auto is_integer = [](const Value& value) { return value.tensor && !is_float(value.tensor.storage()); };
  const bool has_integer_result = std::ranges::any_of(exact_results, is_integer);
  FlipCount flips;
  for (size_t index = 0; index < results.size(); ++index) {
    const Tensor& expected = exact_results[index].tensor;
    const Tensor& actual = results[index].tensor;
    if (!expected || !actual || is_integer(exact_results[index]) != has_integer_result) continue;
    const int64_t element_count = std::max(expected.count(), actual.count());
    flips.element_count += element_count;
    flips.flipped_count +=
        element_count - (expected.count() == actual.count() ? compute_statistics(expected, actual).equal : 0);
  }
  return flips;
}

// Returns true if `actual` has the elements of `expected` in another order, as the indices of a sort do.
bool is_reordering(const Tensor& expected, const Tensor& actual) {
  if (!expected || !actual || expected.type() == DType::boolean) return false;
  std::vector<int64_t> expected_values = to_ints(expected);
  std::vector<int64_t> actual_values = to_ints(actual);
  std::ranges::sort(expected_values);
  std::ranges::sort(actual_values);
  return expected_values == actual_values;
}

// An elementwise decision flips a fraction of its elements equal to the error divided by the distance between its
// boundaries, so many flips mean that the format cannot resolve that distance. A ranking has no such limit.
bool has_too_many_flips(const Decision& decision, std::span<const Value> results, const FlipCount& flips) {
  const Tensor& expected = decision.results.front().tensor;
  const bool is_elementwise = results.size() == 1 && expected.rank() >= decision.operand_rank &&
                              flips.element_count >= decision.operand_element_count &&
                              !is_reordering(expected, results.front().tensor);
  return is_elementwise && static_cast<double>(flips.flipped_count) >
                               std::max(1.0, kMaxOutputRelativeError * static_cast<double>(flips.element_count));
}

}  // namespace

std::optional<CorrectedDecisionModel> correct_flipped_decisions(const ModelInstance& instance,
                                                                const ConstantPairs& constants, const Outputs& exact) {
  const std::map<NodeId, Decision> decisions = record_exact_decisions(instance, constants);
  if (decisions.empty()) return std::nullopt;

  // Each flip is corrected during the run, so that it causes no flips downstream.
  std::map<NodeId, FlipCount> flipped_nodes;
  const auto correct_flip = [&](NodeId id, std::span<Value> outputs, const NodeLog&) {
    const auto decision = decisions.find(id);
    if (decision == decisions.end()) return;
    const FlipCount flips = count_flips(decision->second.results, outputs);
    if (flips.flipped_count == 0 || has_too_many_flips(decision->second, outputs, flips)) return;
    flipped_nodes[id] = flips;
    std::ranges::copy(decision->second.results, outputs.begin());
  };
  instance.run("testing for near-ties",
               {instance.create_policy({.mode = PrecisionConfig::Mode::declared}), correct_flip});
  if (flipped_nodes.empty()) return std::nullopt;

  ModelInstance corrected_instance = instance;
  corrected_instance.observer = nullptr;
  std::vector<ValueId> operands;
  for (const auto& [id, flips] : flipped_nodes) {
    const Decision& decision = decisions.at(id);
    append(operands, decision.operands);
    for (size_t index = 0; index < decision.results.size(); ++index) {
      const ValueId output = instance.graph.nodes[id].outputs[index];
      if (output != kNoValue) corrected_instance.inputs.emplace_back(output, decision.results[index]);
    }
  }
  corrected_instance = replace_outputs(std::move(corrected_instance), operands);
  Outputs extended_exact = exact;
  append(extended_exact, corrected_instance.run("testing for near-ties", {corrected_instance.create_policy({})},
                                                constants.matched_values));
  operands.insert(operands.begin(), instance.graph.outputs.begin(), instance.graph.outputs.end());

  const auto& [first_id, first_flips] = *flipped_nodes.begin();
  const Node& first_node = instance.graph.nodes[first_id];
  Diagnostics repeats;
  if (flipped_nodes.size() > 1) repeats.push_back(diagnostics::kRepeatedInOtherNodes(std::ssize(flipped_nodes) - 1));
  return CorrectedDecisionModel{
      replace_outputs(std::move(corrected_instance), std::move(operands)), std::move(extended_exact),
      diagnostics::kFlippedNearTie(first_node.op_type, first_node.name, first_flips.flipped_count,
                                   first_flips.element_count, repeats)};
}

TensorComparison compare_resized_outputs(const NamedTensor& expected, const NamedTensor& actual, const Gate& gate) {
  const auto [common_count, padded_count] = std::minmax({expected.tensor.count(), actual.tensor.count()});
  const auto pad_output = [count = padded_count](const NamedTensor& output) {
    return NamedTensor{output.name, crop_or_pad(reshape(output.tensor, {output.tensor.count()}), 0, count)};
  };
  TensorComparison comparison = compare_tensors(pad_output(expected), pad_output(actual), gate, true);
  // An absent element differs even from zero.
  Statistics& statistics = comparison.statistics;
  statistics.equal = std::min(statistics.equal, common_count);
  statistics.matching = std::min(statistics.matching, common_count);
  const double absent_fraction = static_cast<double>(padded_count - common_count) / static_cast<double>(padded_count);
  statistics.relative_error = std::max(statistics.relative_error, absent_fraction);
  comparison.output_error =
      std::max(*comparison.output_error, to_relative_error(statistics, expected.tensor.storage()));
  return comparison;
}

}  // namespace tensorblame
