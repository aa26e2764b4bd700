// Explanations that involve no single faulty candidate node: missing nodes, wrong connections and differing regions.
#include <algorithm>

#include "analysis/root_cause/diagnostics.h"
#include "analysis/root_cause/difference_description.h"
#include "analysis/root_cause/error_pattern.h"
#include "analysis/root_cause/mismatch_explainer.h"
#include "numerics/scaled_distance.h"
#include "support/vector_utils.h"

namespace tensorblame {
namespace {

// A finding lists a region of up to `kMaxExplainedRegionNodeCount` nodes, and only the first nodes of a larger one.
constexpr size_t kMaxExplainedRegionNodeCount = 16;
constexpr size_t kFrontierNodeCount = 4;
constexpr size_t kMaxFoldedRegionNodeCount = 2;  // a contraction and its bias

// Returns `nodes` without those that correspond, by operator type and in order, to one of `other_nodes`.
NodeList subtract_op_types(NodeList nodes, const NodeList& other_nodes) {
  for (const Node* other : other_nodes) {
    const auto node = std::ranges::find(nodes, other->op_type, &Node::op_type);
    if (node != nodes.end()) nodes.erase(node);
  }
  return nodes;
}

// `anchor` is null for a graph output.
Diagnostic describe_position(bool is_after, const Node* anchor) {
  const auto& spec = is_after ? diagnostics::kPositionAfter : diagnostics::kPositionBefore;
  return spec(anchor == nullptr ? "output" : anchor->op_type);
}

std::string make_missing_nodes_key(const Finding& finding, const NodeList& missing_nodes) {
  return make_kind_key(diagnostics::kMissingNode.code,
                       {finding.op_type, Diagnostics{describe_op_types(missing_nodes)}});
}

bool has_subgraph_attribute(const Node* node) {
  return std::ranges::any_of(node->attributes, [](const Attribute& attribute) {
    return std::holds_alternative<std::shared_ptr<const Graph>>(attribute.value);
  });
}

}  // namespace

SiteKey MismatchExplainer::get_site_key(const DefUseChain& chain) const {
  return {SiteKey::Kind::chain_source,
          chain.producer != nullptr ? chain.producer->name : candidate_.graph().values[chain.source_value].name};
}

// Attributes the fault to the nodes at both ends of `chain`. Each consumer is detected separately; `site` groups them.
Explanation MismatchExplainer::explain_chain(const DefUseChain& chain, const Node* primary_node,
                                             const NodeList& reference_nodes, Diagnostics summary) const {
  NodeList nodes = chain.consumers;
  if (chain.producer != nullptr) nodes.push_back(chain.producer);
  nodes.insert(nodes.end(), chain.identity_nodes.begin(), chain.identity_nodes.end());
  move_to_front(nodes, [&](const Node* node) { return node == primary_node; });
  nodes.resize(std::min(nodes.size(), kMaxNodesPerLocation));
  Explanation result = make_explanation(nodes, reference_nodes, std::move(summary), "");
  result.kind = make_missing_nodes_key(result.finding, reference_nodes);
  result.site = get_site_key(chain);
  return result;
}

// Returns the chain from the candidate's match of `reference_value`, a value of the reference slice, to the mismatch.
std::optional<DefUseChain> MismatchExplainer::find_def_use_chain(ValueId reference_value) const {
  const ValueId source_value = skip_aliases(reference_, subgraphs_.reference.source_values[reference_value]);
  ValueId matched_value = reference_.get_match(source_value).matched_value;
  // Either graph may contain duplicates of this tensor, of which only one may be paired.
  const Tensor reference_tensor = reference_.get_tensor(source_value);
  for (size_t id = 0; id < subgraphs_.candidate.graph.values.size() && reference_tensor; ++id) {
    const Tensor& candidate_tensor = subgraphs_.candidate.graph.values[id].constant;
    const ValueId source = subgraphs_.candidate.source_values[id];
    if (candidate_tensor && candidate_.is_paired(source) && tensors_match(reference_tensor, candidate_tensor))
      matched_value = source;
  }
  if (matched_value == kNoValue) return std::nullopt;
  DefUseChain chain = trace_def_use_chain(candidate_, matched_value, mismatch_.candidate);
  const bool reaches_mismatch = !chain.consumers.empty() || subgraphs_.candidate.get_compute_nodes().empty();
  return reaches_mismatch ? std::optional(std::move(chain)) : std::nullopt;
}

Explanation MismatchExplainer::explain_missing_node(const Node& missing_node, int data_input_index) const {
  const std::vector<ValueInfo>& values = subgraphs_.reference.graph.values;
  Diagnostics operands;
  bool is_mask = false;
  for (const ValueId input : missing_node.inputs) {
    if (input == kNoValue || !values[input].constant) continue;
    is_mask |= input != missing_node.inputs[data_input_index] && is_mask_tensor(values[input].constant);
    if (subgraphs_.reference_operands[input]) operands.push_back(describe_operand(values[input]));
  }
  if (!operands.empty()) operands = {diagnostics::kOperandList(operands)};
  const auto make_summary = [&](bool is_after, const Node* anchor) -> Diagnostics {
    const Diagnostics position = {describe_position(is_after, anchor)};
    if (is_mask) return {diagnostics::kMissingMask(missing_node.op_type, missing_node.name, position)};
    return {diagnostics::kMissingNode(missing_node.op_type, missing_node.name, operands, position)};
  };

  if (const std::optional<DefUseChain> chain =
          is_mask ? std::nullopt : find_def_use_chain(missing_node.inputs[data_input_index])) {
    const auto identity_node = std::ranges::find_if(chain->identity_nodes, [&](const Node* node) {
      // Across formats names do not correspond. A healthy conversion has idle data movement and clamps, however.
      return is_same_format() ? node->op_type == missing_node.op_type
                              : !node->has_trait(kAlias | kDataMovement | kClamps | kQuantises | kDequantises);
    });
    if (identity_node != chain->identity_nodes.end()) {
      return explain_chain(*chain, *identity_node, {&missing_node},
                           {diagnostics::kNoOpNode(missing_node.op_type, missing_node.name)});
    }
    // A contraction may lack an operator that should have been fused into it.
    const bool is_after =
        chain->consumers.empty() || (chain->producer != nullptr && chain->producer->has_trait(kContraction));
    const Node* primary_node = is_after ? chain->producer : chain->consumers.front();
    return explain_chain(*chain, primary_node, {&missing_node},
                         make_summary(is_after && primary_node != nullptr, primary_node));
  }
  const bool is_after = &missing_node == reference_nodes_.back();
  NodeList nodes = candidate_nodes_;
  if (is_after) {
    std::ranges::reverse(nodes);
  } else {
    const Node* next_node = *std::next(std::ranges::find(reference_nodes_, &missing_node));
    move_to_front(nodes, [&](const Node* node) { return node->op_type == next_node->op_type; });
  }
  Explanation result =
      make_explanation(nodes, {&missing_node}, make_summary(is_after, nodes.empty() ? nullptr : nodes.front()), "");
  result.kind = make_missing_nodes_key(result.finding, {&missing_node});
  result.site = {SiteKey::Kind::missing_node, missing_node.name};
  return result;
}

std::optional<Explanation> MismatchExplainer::explain_wrong_operand() const {
  const std::optional<WrongOperand> wrong_operand = find_wrong_operand(reference_, candidate_, subgraphs_);
  if (!wrong_operand) return std::nullopt;
  const DefUseChain chain = trace_def_use_chain(candidate_, wrong_operand->actual, mismatch_.candidate);
  if (chain.consumers.empty()) return std::nullopt;
  const BackwardSlice skipped_slice = extract_unpaired_slice(reference_, wrong_operand->expected);
  NodeList missing_nodes = list_compute_nodes(skipped_slice);
  const ValueId matched_value = reference_.get_match(wrong_operand->expected).matched_value;
  Diagnostic detail;
  if (!missing_nodes.empty()) {
    detail = diagnostics::kMissingProducers({describe_op_types(missing_nodes)});
  } else if (matched_value == kNoValue) {
    detail = diagnostics::kUnusedInCandidate();
  } else {
    detail = diagnostics::kCandidateEquivalent(candidate_.graph().values[matched_value].name);
  }
  const Diagnostic summary =
      diagnostics::kWrongOperand(candidate_.graph().values[wrong_operand->actual].name,
                                 reference_.graph().values[wrong_operand->expected].name, {detail});
  if (missing_nodes.size() > kMaxNodesPerLocation)
    missing_nodes.erase(missing_nodes.begin(), missing_nodes.end() - kMaxNodesPerLocation);
  return add_producer_weights(explain_chain(chain, chain.consumers.front(), missing_nodes, {summary}),
                              find_producer_weight_cause(reference_, candidate_, *wrong_operand));
}

bool MismatchExplainer::is_shape_computation(const Node& node) const {
  const ValueId id = node.outputs.empty() || node.outputs[0] == kNoValue
                         ? kNoValue
                         : subgraphs_.candidate.source_values[node.outputs[0]];
  const Tensor result = id == kNoValue || candidate_.is_activation(id) ? Tensor() : candidate_.get_tensor(id);
  return result && !is_float(result.type()) && result.count() <= kMaxLiteralElementCount;
}

// A reference node that returns its input unchanged is paired with that input, so its counterpart in the candidate
// appears to be extra. Returns the result of such a node, or kNoValue.
ValueId MismatchExplainer::find_reference_no_op(const Node& extra_node) const {
  if (!compares_activations_ || std::ranges::count(reference_nodes_, extra_node.op_type, &Node::op_type) > 0)
    return kNoValue;
  const Graph& graph = reference_.graph();
  const auto is_result = [&](ValueId id) {
    return id != kNoValue && reference_.is_ready(id) && reference_.is_activation(id) &&
           reference_.sample(id).shape == expected_.shape() &&
           tensors_match(expected_, flatten_value(reference_.get_value(id)));
  };
  std::vector<NodeId> neighbours = graph.values[mismatch_.reference_match.matched_value].consumers;
  neighbours.push_back(reference_.producer(mismatch_.reference_match.matched_value));
  for (const NodeId id : neighbours) {
    if (id != kNoNode && graph.nodes[id].op_type == extra_node.op_type && is_result(graph.nodes[id].outputs[0]) &&
        std::ranges::any_of(graph.nodes[id].inputs, is_result))
      return graph.nodes[id].outputs[0];
  }
  return kNoValue;
}

NodeList MismatchExplainer::select_reference_nodes() const {
  NodeList nodes = reference_nodes_;
  if (nodes.size() > kMaxExplainedRegionNodeCount) nodes.resize(kFrontierNodeCount);
  return nodes;
}

Diagnostics MismatchExplainer::describe_region_evidence() const {
  Diagnostics evidence;
  if (have_same_element_count())
    evidence = describe_error_pattern(subgraphs_, get_decoded_expected(), get_decoded_actual());
  for (const Side side : {Side::candidate, Side::reference})
    append(evidence, describe_node_parameters(subgraphs_, side));
  return evidence;
}

// Returns the candidate nodes of the region, starting with the most likely cause.
NodeList MismatchExplainer::rank_region_nodes() const {
  NodeList nodes = candidate_nodes_;
  if (nodes.size() > kMaxNodesPerLocation && !compares_activations_) {
    std::erase_if(nodes,
                  [&](const Node* node) { return node != candidate_nodes_.back() && is_shape_computation(*node); });
  }
  if (nodes.size() > kMaxExplainedRegionNodeCount) {
    nodes.resize(kFrontierNodeCount);
    return nodes;
  }
  // Operators that the reference slice does not use are the most likely cause.
  const auto is_candidate_only = [&](const Node* node) {
    return std::ranges::find(reference_nodes_, node->op_type, &Node::op_type) == reference_nodes_.end();
  };
  move_to_front(nodes, is_candidate_only);
  move_to_front(nodes, [&](const Node* node) { return !node->has_trait(kDataMovement) && is_candidate_only(node); });
  // In exact mode, a separate quantiser only changes the representation of its input.
  move_to_front(nodes, [](const Node* node) {
    return node->has_trait(kContraction) || !node->has_trait(kQuantises | kDequantises);
  });
  // Folded weights, however, belong to the contraction.
  const auto is_contraction = [](const Node* node) { return node->has_trait(kContraction); };
  if (nodes.size() <= kMaxFoldedRegionNodeCount && std::ranges::any_of(reference_nodes_, is_contraction))
    move_to_front(nodes, is_contraction);
  return nodes;
}

// Describes a mismatch that no single edit corrects.
Explanation MismatchExplainer::explain_region() const {
  const NodeList nodes = rank_region_nodes();
  const NodeList reference_nodes = select_reference_nodes();
  if (compares_activations_ && candidate_nodes_.size() > kMaxExplainedRegionNodeCount) {
    return make_explanation(nodes, reference_nodes,
                            {diagnostics::kUnmatchedRegion(candidate_.graph().values[mismatch_.candidate].name)},
                            make_kind_key(diagnostics::kUnmatchedRegion.code, {}));
  }
  Diagnostics summary;
  Cause cause = Cause::graph;
  ValueId miswired_input = kNoValue;
  if (candidate_.is_paired(mismatch_.candidate) && reference_nodes_.empty()) {
    summary = {diagnostics::kWrongTensor(
        reference_.graph().values[candidate_.get_match(mismatch_.candidate).matched_value].name,
        reference_.graph().values[mismatch_.reference_match.matched_value].name)};
  } else if (std::ranges::equal(list_compute_nodes(subgraphs_.candidate), reference_nodes_, {}, &Node::op_type,
                                &Node::op_type)) {
    std::tie(summary, cause) = describe_inputs(miswired_input);
  } else {
    summary = {describe_region()};
  }
  const std::string kind =
      make_kind_key(diagnostics::kRegionMismatch.code,
                    {static_cast<int64_t>(cause), Diagnostics{describe_op_types(reference_nodes_)}});
  if (have_same_element_count()) {
    const Tensor expected = get_decoded_expected();
    const Tensor actual = get_decoded_actual();
    if (const auto relation = find_relation(expected, actual)) {
      summary.push_back(diagnostics::kResultDifference({*relation}));
    } else if (reference_nodes_.empty()) {
      summary.push_back(diagnostics::kResultDifference({describe_mismatch(expected, actual)}));
    }
  }
  if (miswired_input != kNoValue) {
    return explain_chain(trace_def_use_chain(candidate_, miswired_input, mismatch_.candidate), nullptr, reference_nodes,
                         summary);
  }
  Explanation result = make_explanation(nodes, reference_nodes, summary, kind, cause);
  if (cause == Cause::graph) result.finding.diagnostics.evidence = describe_region_evidence();
  return result;
}

// Describes slices that have different operators.
Diagnostic MismatchExplainer::describe_region() const {
  const NodeList nodes = list_compute_nodes(subgraphs_.candidate);
  if (reference_nodes_.empty()) {
    return diagnostics::kReferenceTensorNotReproduced(
        {describe_op_types(nodes)}, reference_.graph().values[mismatch_.reference_match.matched_value].name);
  }
  if (!is_same_format() && nodes.size() == 1 && reference_nodes_.size() == 1)
    return diagnostics::kOperatorNotEquivalent(reference_nodes_[0]->op_type, reference_nodes_[0]->name);
  const NodeList extra_nodes = subtract_op_types(nodes, reference_nodes_);
  const NodeList missing_nodes = subtract_op_types(reference_nodes_, nodes);
  if (extra_nodes.empty() && missing_nodes.empty())
    return diagnostics::kOperatorOrderMismatch({describe_op_types(nodes)}, {describe_op_types(reference_nodes_)});
  if (extra_nodes.empty()) return diagnostics::kMissingOperators({describe_op_types(missing_nodes)});
  if (missing_nodes.empty()) return diagnostics::kExtraOperators({describe_op_types(extra_nodes)});
  return diagnostics::kRegionMismatch({describe_op_types(extra_nodes)}, {describe_op_types(missing_nodes)});
}

// Both slices have the same operators, so their inputs must differ. `miswired_input` receives a differing paired input.
std::pair<Diagnostics, Cause> MismatchExplainer::describe_inputs(ValueId& miswired_input) const {
  Diagnostics summary;
  bool only_weights = true;
  for (size_t index = 0; index < std::min(candidate_nodes_.size(), reference_nodes_.size()); ++index) {
    for (size_t input_index = 0;
         input_index < std::min(candidate_nodes_[index]->inputs.size(), reference_nodes_[index]->inputs.size());
         ++input_index) {
      const ValueId candidate_input = candidate_nodes_[index]->inputs[input_index];
      const ValueId reference_input = reference_nodes_[index]->inputs[input_index];
      if (candidate_input == kNoValue || reference_input == kNoValue) continue;
      const Tensor& actual = subgraphs_.candidate.graph.values[candidate_input].constant;
      const Tensor& expected = subgraphs_.reference.graph.values[reference_input].constant;
      if (!actual || !expected || tensors_match(expected, actual, get_error_bound())) continue;
      if (candidate_.is_paired(subgraphs_.candidate.source_values[candidate_input]))
        miswired_input = subgraphs_.candidate.source_values[candidate_input];
      only_weights &= candidate_.category(subgraphs_.candidate.source_values[candidate_input]) == ValueCategory::weight;
      summary.push_back(diagnostics::kRegionInputMismatch(
          candidate_nodes_[index]->op_type, candidate_nodes_[index]->name, static_cast<int64_t>(input_index),
          {describe_operand(subgraphs_.candidate.graph.values[candidate_input])},
          {describe_operand(subgraphs_.reference.graph.values[reference_input])}));
    }
  }
  if (!summary.empty()) return {summary, only_weights ? Cause::weights : Cause::graph};
  if (candidate_nodes_.empty()) return {{diagnostics::kUncomputedOutputMismatch()}, Cause::graph};
  if (std::ranges::any_of(candidate_nodes_, has_subgraph_attribute))
    return {{diagnostics::kControlFlowBodyMismatch()}, Cause::graph};
  return {{diagnostics::kUnexplainedRegionMismatch()}, Cause::graph};
}

}  // namespace tensorblame
