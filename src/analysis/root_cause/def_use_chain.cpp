#include "analysis/root_cause/def_use_chain.h"

#include <algorithm>
#include <set>

#include "analysis/activation_matching/mismatch.h"
#include "kernels/convert.h"
#include "numerics/error_model.h"
#include "numerics/scaled_distance.h"
#include "numerics/search_limits.h"
#include "tensorblame/error.h"

namespace tensorblame {
namespace {

// Returns the consumers of the slice value `id`, direct or through aliases.
std::vector<const Node*> find_effective_consumers(const Graph& graph, ValueId id) {
  std::vector<const Node*> consumers;
  for (std::vector<ValueId> pending_values = {id}; !pending_values.empty();) {
    const ValueId next = pending_values.back();
    pending_values.pop_back();
    for (const NodeId consumer : graph.values[next].consumers) {
      const Node& node = graph.nodes[consumer];
      is_value_preserving(node) ? pending_values.push_back(node.outputs[0]) : consumers.push_back(&node);
    }
  }
  return consumers;
}

// Returns the reference activations that the candidate may have to consume instead of `id`. Those with a consumer of
// the same operator type come first, then the most recently computed.
std::vector<ValueId> rank_expected_operands(const IncrementalExecutor& reference, const SubgraphMismatch& subgraphs,
                                            ValueId id) {
  const std::vector<const Node*> candidate_consumers = find_effective_consumers(subgraphs.candidate.graph, id);
  const auto matches_candidate_consumer = [&](const Node* node) {
    return std::ranges::find(candidate_consumers, node->op_type, &Node::op_type) != candidate_consumers.end();
  };
  const Graph& reference_graph = subgraphs.reference.graph;
  std::vector<std::tuple<bool, NodeId, ValueId>> ranked_operands;
  for (ValueId reference_id = 0; reference_id < std::ssize(reference_graph.values); ++reference_id) {
    const ValueId source = subgraphs.reference.source_values[reference_id];
    const NodeId producer = reference_graph.values[reference_id].producer;
    if (source == kNoValue || !reference.is_activation(source) || !reference.is_live(source) ||
        (producer != kNoNode && is_value_preserving(reference_graph.nodes[producer])) ||
        get_element_count(reference.sample(source).shape) != subgraphs.candidate.graph.values[id].constant.count()) {
      continue;
    }
    const std::vector<const Node*> consumers = find_effective_consumers(reference_graph, reference_id);
    if (!consumers.empty())
      ranked_operands.emplace_back(std::ranges::any_of(consumers, matches_candidate_consumer), producer, source);
  }
  std::ranges::sort(ranked_operands, std::greater<>());
  std::vector<ValueId> ids(ranked_operands.size());
  std::ranges::transform(ranked_operands, ids.begin(), [](const auto& entry) { return std::get<2>(entry); });
  return ids;
}

bool is_slice_result(const BackwardSlice& slice, const Tensor& expected, double noise) {
  try {
    return tensors_match(expected, slice.evaluate(), ErrorBound(noise));
  } catch (const Error&) {
    return false;  // the substituted tensor is invalid for this node
  }
}

bool is_identity_result(const IncrementalExecutor& executor, ValueId id) {
  const Node& node = executor.producer_node(id);
  if (node.inputs.empty() || node.inputs[0] == kNoValue) return false;
  return is_value_preserving(node) || (executor.is_paired(id) && executor.get_match(id).matched_value ==
                                                                     executor.get_match(node.inputs[0]).matched_value);
}

// Returns true if `id` is its producer's input, converted to levels or from levels.
bool is_converted_representation(const IncrementalExecutor& executor, ValueId id) {
  const Node& node = executor.producer_node(id);
  if (node.inputs.empty() || node.inputs[0] == kNoValue || id != node.outputs[0] || node.has_trait(kContraction))
    return false;
  return node.has_trait(kDequantises) || (node.has_trait(kQuantises) && is_float(executor.sample(node.inputs[0]).type));
}

ValueId skip_identity_nodes(const IncrementalExecutor& executor, ValueId id) {
  while (executor.producer(id) != kNoNode &&
         (is_identity_result(executor, id) || is_converted_representation(executor, id)))
    id = executor.producer_node(id).inputs[0];
  return id;
}

// Returns the same-sized activation input of the producer of `id`; kNoValue if there is none or the producer is a
// contraction.
ValueId find_primary_input(const IncrementalExecutor& executor, ValueId id) {
  const auto get_sampled_size = [&](ValueId value) { return get_element_count(executor.sample(value).shape); };
  if (executor.producer(id) == kNoNode || executor.producer_node(id).has_trait(kContraction)) return kNoValue;
  for (const ValueId input : executor.producer_node(id).inputs) {
    if (input != kNoValue && executor.is_activation(input) && get_sampled_size(input) == get_sampled_size(id))
      return input;
  }
  return kNoValue;
}

// A normalisation of the wrong tensor pairs with the reference's normalisation of that tensor, so the mismatch appears
// downstream of the wrong connection.
WrongOperand trace_wrong_operand_upstream(const IncrementalExecutor& reference, const IncrementalExecutor& candidate,
                                          WrongOperand wrong_operand) {
  for (;;) {
    const ValueId candidate_id = skip_identity_nodes(candidate, wrong_operand.actual);
    const ValueId reference_id = skip_aliases(reference, wrong_operand.expected);
    const WrongOperand upstream_operand{find_primary_input(candidate, candidate_id),
                                        find_primary_input(reference, reference_id)};
    if (upstream_operand.actual == kNoValue || upstream_operand.expected == kNoValue ||
        reference.is_paired(reference_id) ||
        get_producer_op_type(candidate, candidate_id) != get_producer_op_type(reference, reference_id)) {
      return wrong_operand;
    }
    const auto is_shared = [&](ValueId id) { return id != kNoValue && reference.is_paired(id); };
    if (std::ranges::any_of(reference.producer_node(reference_id).inputs, is_shared)) return wrong_operand;
    wrong_operand = upstream_operand;
  }
}

}  // namespace

std::optional<WrongOperand> find_wrong_operand(IncrementalExecutor& reference, const IncrementalExecutor& candidate,
                                               const SubgraphMismatch& subgraphs) {
  const BackwardSlice& candidate_slice = subgraphs.candidate;
  if (candidate_slice.graph.nodes.size() > kMaxSliceNodeCount || !subgraphs.layout.is_applicable()) {
    return std::nullopt;
  }
  const ValueId result = subgraphs.reference.source_values[subgraphs.reference.graph.outputs.front()];
  const Tensor expected = subgraphs.layout.apply(flatten_value(reference.get_value(result)));
  for (ValueId id = 0; id < std::ssize(candidate_slice.graph.values); ++id) {
    const Tensor& operand = candidate_slice.graph.values[id].constant;
    if (!operand || !candidate.is_paired(candidate_slice.source_values[id])) continue;
    std::vector<ValueId> expected_operands = rank_expected_operands(reference, subgraphs, id);
    std::erase(expected_operands, candidate.get_match(candidate_slice.source_values[id]).matched_value);
    expected_operands.resize(std::min(expected_operands.size(), kMaxOperandTrialCount));
    for (const ValueId expected_id : expected_operands) {
      if (!reference.get_tensor(expected_id)) continue;
      BackwardSlice mutated_slice = candidate_slice;
      mutated_slice.graph.values[id].constant =
          reshape(reference.get_tensor(expected_id), operand.shape()).with_type(operand.type());
      if (is_slice_result(mutated_slice, expected, kNoiseMargin * subgraphs.noise))
        return trace_wrong_operand_upstream(reference, candidate, {candidate_slice.source_values[id], expected_id});
    }
  }
  return std::nullopt;
}

DefUseChain trace_def_use_chain(const IncrementalExecutor& candidate, ValueId paired_id, ValueId mismatched_id) {
  const Graph& graph = candidate.graph();
  DefUseChain chain{.source_value = skip_identity_nodes(candidate, paired_id)};
  const NodeId producer_id = candidate.producer(chain.source_value);
  if (producer_id != kNoNode) chain.producer = &graph.nodes[producer_id];
  // Visit in reverse topological order. A paired contraction had correct inputs, so its ancestors are skipped.
  for (std::set<std::pair<NodeId, ValueId>> pending_values = {{candidate.producer(mismatched_id), mismatched_id}};
       !pending_values.empty();) {
    const auto [id, value] = pending_values.extract(std::prev(pending_values.end())).value();
    if (id <= producer_id) break;
    const Node& node = graph.nodes[id];
    if (node.has_trait(kReadsShape) ||
        (node.has_trait(kContraction) && candidate.is_paired(value) && value != mismatched_id))
      continue;
    bool consumes_source = false;
    for (const ValueId input : node.inputs) {
      if (input == kNoValue || !candidate.is_activation(input)) continue;
      consumes_source |= skip_identity_nodes(candidate, input) == chain.source_value;
      pending_values.emplace(candidate.producer(input), input);
    }
    // A quantiser inserts these nodes after the fault is made, so they do not locate it.
    if (is_converted_representation(candidate, node.outputs[0] == kNoValue ? value : node.outputs[0])) continue;
    std::vector<const Node*>& nodes = is_identity_result(candidate, value) ? chain.identity_nodes : chain.consumers;
    if (consumes_source && (nodes.empty() || nodes.front() != &node)) nodes.insert(nodes.begin(), &node);
  }
  return chain;
}

}  // namespace tensorblame
