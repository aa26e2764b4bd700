#include <algorithm>

#include "analysis/constant_matching/derived_constants.h"
#include "analysis/root_cause/constants/weight_assignments.h"
#include "graph/region.h"
#include "numerics/search_limits.h"
#include "support/vector_utils.h"

namespace tensorblame {
namespace {

using AssignmentSet = std::vector<const WeightAssignment*>;

// Returns the sets of weights that may be wrong together, most likely first.
std::vector<AssignmentSet> list_assignment_sets(const std::vector<std::vector<WeightAssignment>>& weights) {
  AssignmentSet related_set;
  AssignmentSet unequal_set;
  std::vector<AssignmentSet> single_sets;
  for (const std::vector<WeightAssignment>& assignments : weights) {
    const WeightAssignment& best_assignment = assignments.front();
    if (!best_assignment.is_encoded) unequal_set.push_back(&best_assignment);
    if (!best_assignment.is_encoded && best_assignment.is_related) related_set.push_back(&best_assignment);
    // A weight that encodes one assignment may need another, as when a square matrix is not transposed.
    for (const WeightAssignment& assignment : assignments) {
      if (!assignment.is_encoded) single_sets.push_back({&assignment});
    }
  }
  std::stable_partition(single_sets.begin(), single_sets.end(),
                        [](const AssignmentSet& assignments) { return assignments.front()->is_related; });
  if (unequal_set.size() > std::max<size_t>(related_set.size(), 1))
    single_sets.insert(single_sets.begin(), unequal_set);
  if (related_set.size() > 1) single_sets.insert(single_sets.begin(), related_set);
  return single_sets;
}

// Extracts the last contraction before `id`, with the nodes after it.
BackwardSlice extract_layer_slice(IncrementalExecutor& executor, ValueId id) {
  const Graph& graph = executor.graph();
  NodeId contraction = kNoNode;
  find_ancestor_nodes(graph, {id}, [&](ValueId value) {
    const bool is_contraction = executor.is_activation(value) && executor.producer(value) != kNoNode &&
                                executor.producer_node(value).has_trait(kContraction);
    if (is_contraction) contraction = std::max(contraction, executor.producer(value));
    return is_contraction;
  });
  return extract_backward_slice(executor, id, [&](ValueId value) {
    return contraction == kNoNode || !executor.is_activation(value) ||
           (executor.is_paired(value) && executor.producer(value) < contraction);
  });
}

// Returns the paired inputs of `slice` that a contraction computes directly.
std::vector<ValueId> list_projection_inputs(const IncrementalExecutor& executor, const BackwardSlice& slice) {
  std::vector<ValueId> ids;
  for (ValueId id = 0; id < std::ssize(slice.graph.values); ++id) {
    const ValueId source = slice.source_values[id];
    if (!slice.graph.values[id].constant || !executor.is_paired(source) || executor.get_match(source).layout.slice)
      continue;
    const NodeId producer = executor.producer(skip_producers(executor.graph(), source, kAlias | kDataMovement));
    if (producer != kNoNode && executor.graph().nodes[producer].has_trait(kContraction)) ids.push_back(id);
  }
  return ids;
}

std::optional<ConstantCause> try_swapping_projections(const ConstantMismatch& mismatch, ConstantTrial& trial,
                                                      ValueId first, ValueId second) {
  const BackwardSlice& slice = mismatch.subgraphs.candidate;
  const auto make_change = [&](ValueId id, ValueId other_id) {
    return ConstantEdit::OperandChange{id, [tensor = slice.graph.values[other_id].constant] { return tensor; }};
  };
  const auto find_cause = [&](ValueId id, ValueId other_id) {
    const ValueId expected = mismatch.candidate.get_match(slice.source_values[other_id]).matched_value;
    return find_producer_weight_cause(mismatch.reference, mismatch.candidate, {slice.source_values[id], expected});
  };
  const ConstantEdit edit{.operands = {make_change(first, second), make_change(second, first)}};
  if (slice.graph.values[first].constant.shape() != slice.graph.values[second].constant.shape() ||
      !trial.is_correction(edit))
    return std::nullopt;
  std::optional<ConstantCause> cause = find_cause(first, second);
  const std::optional<ConstantCause> other_cause = cause ? find_cause(second, first) : std::nullopt;
  if (!cause || !other_cause) return std::nullopt;
  append(cause->nodes, other_cause->nodes);
  append(cause->reference_nodes, other_cause->reference_nodes);
  append(cause->summary, other_cause->summary);
  append(cause->corrections, other_cause->corrections);
  // The fault may also be in the connections of the consumers.
  for (const Node* node : trial.make_cause(edit, {}, "").nodes) {
    if (std::ranges::count(cause->nodes, node) == 0) cause->nodes.push_back(node);
  }
  return cause;
}

}  // namespace

std::optional<ConstantCause> find_swapped_weights_cause(const ConstantMismatch& mismatch) {
  if (mismatch.subgraphs.candidate.graph.nodes.size() > kMaxSliceNodeCount) return std::nullopt;
  const std::vector<ValueId> ids = list_projection_inputs(mismatch.candidate, mismatch.subgraphs.candidate);
  ConstantTrial trial(mismatch, mismatch.subgraphs.candidate);
  for (size_t second = 1; second < ids.size(); ++second) {
    for (size_t first = 0; first < second; ++first) {
      if (auto cause = try_swapping_projections(mismatch, trial, ids[first], ids[second])) return cause;
    }
  }
  return std::nullopt;
}

std::optional<ConstantCause> find_weight_cause(const ConstantMismatch& mismatch) {
  const std::vector<std::vector<WeightAssignment>> weights = list_weight_assignments(mismatch);
  ConstantTrial trial(mismatch, mismatch.subgraphs.candidate);
  for (const AssignmentSet& assignments : list_assignment_sets(weights)) {
    ConstantEdit edit;
    for (const WeightAssignment* assignment : assignments) edit.operands.push_back(assignment->make_change());
    if (!trial.is_correction(edit)) continue;
    ConstantCause cause = trial.make_cause(edit, {}, "");
    for (const WeightAssignment* assignment : assignments) {
      for (const WeightAssignment::Part& part : assignment->parts) {
        if (!assignment->get_operand_part(part).encodes(part.expected))
          describe_wrong_part(mismatch, *assignment, part, cause);
      }
    }
    return cause;
  }
  return std::nullopt;
}

std::optional<ConstantCause> find_producer_weight_cause(IncrementalExecutor& reference, IncrementalExecutor& candidate,
                                                        const WrongOperand& operand) {
  const SubgraphMismatch subgraphs{
      .reference = extract_layer_slice(reference, operand.expected),
      .candidate = extract_layer_slice(candidate, operand.actual),
      .layout = {.from = reference.sample(operand.expected).shape, .to = candidate.sample(operand.actual).shape},
      .noise = reference.noise(operand.expected)};
  return find_weight_cause({reference, candidate, subgraphs});
}

}  // namespace tensorblame
