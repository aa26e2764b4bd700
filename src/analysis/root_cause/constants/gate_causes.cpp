#include <algorithm>

#include "analysis/root_cause/constants/constant_relation.h"
#include "analysis/root_cause/constants/constant_trial.h"
#include "analysis/root_cause/constants/diagnostics.h"
#include "analysis/root_cause/diagnostics.h"
#include "analysis/root_cause/difference_description.h"
#include "analysis/root_cause/fault_key.h"
#include "kernels/tensor_manipulation.h"

namespace tensorblame {
namespace {

// Returns the weights and biases of `node`, each with the first axis that holds a whole number of sets of gates.
std::vector<std::pair<ValueId, int>> list_gated_operands(const ConstantMismatch& mismatch, const Node& node,
                                                         const GateLayout& gates) {
  const BackwardSlice& slice = mismatch.subgraphs.candidate;
  std::vector<std::pair<ValueId, int>> operands;
  for (const ValueId id : node.inputs) {
    if (id == kNoValue || !slice.graph.values[id].constant ||
        mismatch.candidate.category(slice.source_values[id]) != ValueCategory::weight)
      continue;
    const Shape& shape = slice.graph.values[id].constant.shape();
    const auto size = std::ranges::find_if(
        shape, [&](int64_t length) { return length % (gates.gate_count * gates.hidden_size) == 0; });
    if (size != shape.end()) operands.emplace_back(id, static_cast<int>(size - shape.begin()));
  }
  return operands;
}

std::optional<ConstantCause> try_gate_orders(const ConstantMismatch& mismatch, const Node& node,
                                             const GateLayout& gates) {
  const Graph& graph = mismatch.subgraphs.candidate.graph;
  const std::vector<std::pair<ValueId, int>> operands = list_gated_operands(mismatch, node, gates);
  ConstantTrial trial(mismatch, mismatch.subgraphs.candidate);
  // Block i of each operand holds gate `stored_order[i]`.
  for (Shape stored_order = make_axis_range(0, gates.gate_count);
       std::next_permutation(stored_order.begin(), stored_order.end());) {
    Shape inverse_order(stored_order.size());
    for (int64_t block = 0; block < gates.gate_count; ++block) inverse_order[stored_order[block]] = block;
    ConstantEdit edit;
    Diagnostics summary;
    for (const auto& [id, axis] : operands) {
      const BlockOrder correction{axis, gates.hidden_size, inverse_order};
      edit.operands.push_back(
          {id, [correction, weight = graph.values[id].constant] { return correction.apply(weight); }});
      summary.push_back(diagnostics::kWeightMismatch(
          get_first_input_index(graph, id), {describe_operand(graph.values[id])},
          {describe_block_order({axis, gates.hidden_size, stored_order}, diagnostics::kUnitGates(),
                                diagnostics::kCorrectedBaseline())}));
    }
    if (trial.is_correction(edit))
      return trial.make_cause(edit, summary, make_kind_key(diagnostics::kUnitGates.code, {stored_order}));
  }
  return std::nullopt;
}

}  // namespace

std::optional<ConstantCause> find_gate_order_cause(const ConstantMismatch& mismatch) {
  const Graph& graph = mismatch.subgraphs.candidate.graph;
  for (const Node& node : graph.nodes) {
    // A later layer of the slice has wrong inputs, whatever its weights.
    if (const std::optional<GateLayout> gates = find_gate_layout(graph, node))
      return try_gate_orders(mismatch, node, *gates);
  }
  return std::nullopt;
}

}  // namespace tensorblame
