#include "analysis/root_cause/explain_mismatch.h"

#include <algorithm>

#include "analysis/root_cause/constants/edited_operands.h"
#include "analysis/root_cause/constants/window_masks.h"
#include "analysis/root_cause/diagnostics.h"
#include "analysis/root_cause/difference_description.h"
#include "analysis/root_cause/error_pattern.h"
#include "analysis/root_cause/mismatch_explainer.h"
#include "kernels/convert.h"
#include "kernels/statistics.h"
#include "numerics/error_model.h"
#include "numerics/rescaling.h"
#include "numerics/sample_sizes.h"
#include "numerics/scaled_distance.h"
#include "numerics/tensor_sample.h"
#include "support/vector_utils.h"

namespace tensorblame {
namespace {

using Kind = GraphEdit::Kind;

std::vector<bool> mark_operands(const BackwardSlice& slice, const IncrementalExecutor& executor,
                                bool compares_activations) {
  std::vector<bool> operands(slice.graph.values.size());
  for (size_t id = 0; id < operands.size(); ++id) {
    if (!slice.graph.values[id].constant) continue;
    const ValueId source = slice.source_values[id];
    operands[id] = compares_activations ? !executor.is_activation(source)
                                        : static_cast<bool>(executor.graph().values[source].constant);
  }
  return operands;
}

bool is_weight_edit(const GraphEdit& edit, const IncrementalExecutor& executor, ValueId operand) {
  return executor.category(operand) == ValueCategory::weight && !is_mask_tensor(edit.expected);
}

// Returns the ancestor tensors of `id`, which is a computed mask, table or weight.
std::vector<ValueId> find_computed_ancestors(IncrementalExecutor& executor, ValueId id) {
  const BackwardSlice slice = extract_backward_slice(executor, id, [](ValueId) { return false; });
  std::vector<ValueId> ids;
  for (const Node& node : slice.graph.nodes) {
    for (const ValueId input : node.inputs) {
      if (input != kNoValue && executor.get_tensor(slice.source_values[input]))
        ids.push_back(slice.source_values[input]);
    }
  }
  return ids;
}

Diagnostic describe_attribute_change(const GraphEdit::AttributeChange& change) {
  const auto& [name, candidate_value, reference_value] = change;
  if (!candidate_value) return diagnostics::kMissingAttribute(name, reference_value.value_or(""));
  if (!reference_value) return diagnostics::kExtraAttribute(name, *candidate_value);
  return diagnostics::kAttributeMismatch(name, *candidate_value, *reference_value);
}

Diagnostics describe_attribute_edit(const GraphEdit& edit, const Node& node) {
  if (edit.attributes.empty()) return {diagnostics::kOpsetSemanticsMismatch(node.op_type)};
  Diagnostics summary;
  for (const GraphEdit::AttributeChange& change : edit.attributes) summary.push_back(describe_attribute_change(change));
  return summary;
}

}  // namespace

NodeList list_compute_nodes(const BackwardSlice& slice) {
  NodeList nodes;
  for (const NodeId id : slice.get_compute_nodes()) nodes.push_back(&slice.graph.nodes[id]);
  return nodes;
}

bool is_mask_tensor(const Tensor& operand) {
  return operand.type() == DType::boolean ||
         std::ranges::any_of(TensorSample(operand, kMaskSampleSize).values, is_mask_value);
}

MismatchExplainer::MismatchExplainer(IncrementalExecutor& reference, IncrementalExecutor& candidate,
                                     const Mismatch& mismatch, ParameterSearchHistory& history,
                                     bool includes_reference_producer)
    : reference_(reference),
      candidate_(candidate),
      history_(history),
      mismatch_(trace_mismatch_upstream(reference, candidate, mismatch, false)),
      compares_activations_(candidate.is_activation(mismatch_.candidate) ||
                            reference.is_activation(mismatch_.reference_match.matched_value)),
      expected_(flatten_value(reference.get_value(mismatch_.reference_match.matched_value))),
      actual_(flatten_value(candidate.get_value(mismatch_.candidate))) {
  subgraphs_.may_have_extra_node = !includes_reference_producer;
  subgraphs_.layout = mismatch_.reference_match.layout;
  subgraphs_.noise = get_mismatch_noise(reference, candidate, mismatch_);
  subgraphs_.candidate =
      extract_slice(candidate, mismatch_.candidate, reference, mismatch_.reference_match.matched_value);
  subgraphs_.reference =
      extract_slice(reference, mismatch_.reference_match.matched_value, candidate, mismatch_.candidate);
  subgraphs_.reference_operands = mark_operands(subgraphs_.reference, reference, compares_activations_);
  subgraphs_.candidate_operands = mark_operands(subgraphs_.candidate, candidate, compares_activations_);
  for (ValueId id = 0; id < std::ssize(subgraphs_.candidate_operands); ++id) {
    if (!subgraphs_.candidate_operands[id]) continue;
    auto encodings =
        find_constant_encodings(candidate.graph(), candidate.categories(), subgraphs_.candidate.source_values[id]);
    if (!encodings.empty()) subgraphs_.operand_encodings[id] = std::move(encodings);
  }
  candidate_nodes_ = list_compute_nodes(subgraphs_.candidate);
  reference_nodes_ = list_compute_nodes(subgraphs_.reference);
  if (candidate_nodes_.empty()) candidate_nodes_ = find_compute_producer(mismatch_.candidate);
}

Explanation MismatchExplainer::run() {
  std::optional<Explanation> result = explain_reshape();
  if (!result) {
    const std::optional<GraphEdit> edit = find_edit(subgraphs_, history_);
    const ValueId no_op_result = edit && edit->kind == Kind::extra_node
                                     ? find_reference_no_op(subgraphs_.candidate.graph.nodes[edit->node])
                                     : kNoValue;
    if (no_op_result != kNoValue) {
      const Mismatch extended_mismatch{mismatch_.candidate, {no_op_result, subgraphs_.layout}};
      return MismatchExplainer(reference_, candidate_, extended_mismatch, history_, true).run();
    }
    result = explain_constants(edit);
    if (!result) result = edit ? explain_edit(*edit) : explain_wrong_operand();
    if (edit && result && result->corrections.empty())
      result->corrections = list_edit_corrections(get_constant_mismatch(), *edit);
  }
  if (const auto edit = result ? std::nullopt : find_fitted_edit(subgraphs_, history_)) result = explain_edit(*edit);
  if (!result) result = explain_region();
  Diagnostics& evidence = result->finding.diagnostics.evidence;
  evidence.insert(evidence.begin(), describe_evidence());
  result->has_quantisation_noise = is_quantisation_noise(subgraphs_.noise);
  result->is_rescaling =
      have_same_element_count() && find_rescaling(subgraphs_.layout.apply(expected_), actual_, get_error_bound());
  return *result;
}

// Any relation holds within a wide error bound, so the relation must account for most of the difference.
std::optional<Diagnostic> MismatchExplainer::find_relation(const Tensor& expected, const Tensor& actual) const {
  if (auto relation = compares_activations_ ? std::nullopt : find_window_relation(expected, actual)) return relation;
  return describe_relation(
      expected, actual,
      ErrorBound(std::min(subgraphs_.noise, compute_distance(expected, actual).rms / kMinErrorReduction)),
      diagnostics::kReferenceBaseline());
}

// Masks and tables are not paired during execution, so their slices end at values that the other graph also has.
BackwardSlice MismatchExplainer::extract_slice(IncrementalExecutor& executor, ValueId id,
                                               IncrementalExecutor& other_executor, ValueId other_value_id) const {
  if (compares_activations_ && &executor == &candidate_) {
    // The levels of a computed mask or table cannot be compared with the reference's operand, but their source can.
    return extract_backward_slice(executor, id, [&](ValueId value) {
      if (executor.is_activation(value)) return executor.is_paired(value);
      return executor.producer(value) == kNoNode || !executor.producer_node(value).has_trait(kQuantises);
    });
  }
  if (compares_activations_) {
    // Matches with slices are recorded only in the candidate's executor.
    const auto has_matched_slice = [&](ValueId unsplit_value) {
      return std::ranges::any_of(subgraphs_.candidate.source_values, [&](ValueId candidate_value) {
        return candidate_value != kNoValue && other_executor.get_match(candidate_value).layout.slice &&
               other_executor.get_match(candidate_value).matched_value == unsplit_value;
      });
    };
    return extract_backward_slice(executor, id, [&](ValueId value) {
      if (value == id && !subgraphs_.may_have_extra_node) return false;
      return !executor.is_activation(value) || executor.is_paired(value) || (value != id && has_matched_slice(value));
    });
  }
  const std::vector<ValueId> other_ancestors = find_computed_ancestors(other_executor, other_value_id);
  return extract_backward_slice(executor, id, [&](ValueId value) {
    const Tensor tensor = executor.get_tensor(value);
    return value != id && tensor && std::ranges::any_of(other_ancestors, [&](ValueId ancestor) {
             return tensors_match(other_executor.get_tensor(ancestor), tensor,
                                  ErrorBound(std::max(executor.noise(value), other_executor.noise(ancestor))));
           });
  });
}

// Returns the nearest candidate ancestor of `value` that is not value-preserving.
NodeList MismatchExplainer::find_compute_producer(ValueId value) const {
  const Graph& graph = candidate_.graph();
  NodeId id = candidate_.producer(value);
  if (id == kNoNode) return {};
  while (is_value_preserving(graph.nodes[id]) && candidate_.producer(graph.nodes[id].inputs[0]) != kNoNode) {
    id = candidate_.producer(graph.nodes[id].inputs[0]);
  }
  return {&graph.nodes[id]};
}

// Returns `node`, plus the producer of input `input_index` if that producer is a data movement whose effect is
// indistinguishable.
NodeList MismatchExplainer::include_data_movement_producer(const Node& node, int input_index) const {
  const ValueId source = subgraphs_.candidate.source_values[node.inputs[input_index]];
  NodeList producers = find_compute_producer(source);
  // Exact runs replace the output of the dequantiser of a matched weight.
  if (const NodeId decoder = candidate_.graph().values[source].producer; producers.empty() && decoder != kNoNode)
    producers = {&candidate_.graph().nodes[decoder]};
  const bool is_operand = subgraphs_.candidate_operands[node.inputs[input_index]];
  if (producers.empty() || !producers[0]->has_trait(is_operand ? kDataMovement | kDequantises : kDataMovement) ||
      !(is_operand || node.has_trait(kDataMovement)))
    return {&node};
  return {&node, producers[0]};
}

// Returns `node`, plus its sole consumer if the consumer leaves the mismatched tensor unchanged: the missing
// computation may belong to the consumer.
NodeList MismatchExplainer::include_identity_consumer(const Node& node) const {
  const std::vector<NodeId>& consumers = candidate_.graph().values[mismatch_.candidate].consumers;
  if (consumers.size() != 1) return {&node};
  const Node& consumer = candidate_.graph().nodes[consumers.front()];
  const ValueId result = consumer.outputs.empty() ? kNoValue : consumer.outputs.front();
  const bool is_identity = !consumer.has_trait(kAlias | kDataMovement | kClamps) && result != kNoValue &&
                           candidate_.is_live(result) &&
                           tensors_match(actual_, flatten_value(candidate_.get_value(result)));
  return is_identity ? NodeList{&node, &consumer} : NodeList{&node};
}

Explanation MismatchExplainer::make_explanation(const NodeList& nodes, const NodeList& reference_nodes,
                                                Diagnostics summary, std::string_view kind, Cause cause) const {
  Finding finding{.cause = cause, .diagnostics = {.summary = std::move(summary)}};
  for (const Node* node : nodes) finding.place.nodes.push_back(node->name);
  for (const Node* node : reference_nodes) finding.place.reference_nodes.push_back(node->name);
  for (const NodeList* node_list : {&nodes, &reference_nodes}) {
    if (finding.place.scope.empty() && !node_list->empty()) finding.place.scope = node_list->front()->scope;
    if (finding.place.line.empty() && !node_list->empty()) finding.place.line = node_list->front()->source_line;
  }
  if (nodes.empty()) finding.place.nodes = {candidate_.graph().values[mismatch_.candidate].name};
  finding.op_type = nodes.empty() ? "output" : nodes.front()->op_type;
  SiteKey site{SiteKey::Kind::faulty_node, finding.place.nodes.front()};
  return {std::move(finding), make_kind_key(kind, {Diagnostics{describe_op_types(nodes)}}), std::move(site)};
}

Explanation MismatchExplainer::make_explanation(const NodeList& nodes, const NodeList& reference_nodes,
                                                const Diagnostics& summary) const {
  return make_explanation(nodes, reference_nodes, summary, make_kind_key(summary.front().code, {summary}));
}

Diagnostic MismatchExplainer::describe_evidence() const {
  if (!have_same_element_count()) return diagnostics::kOutputShapeMismatch(actual_.shape(), expected_.shape());
  const Statistics statistics = compute_statistics(get_decoded_expected(), get_decoded_actual());
  if (statistics.unequal_nonfinite > 0) return diagnostics::kNonfiniteOutputMismatch(statistics.unequal_nonfinite);
  // Mask values would dominate a relative error.
  if (is_mask_tensor(expected_) && statistics.relative_error < get_unit_roundoff(DType::f32))
    return diagnostics::kMaskOutputError(statistics.max_abs_diff);
  return diagnostics::kNodeOutputError(statistics.max_abs_diff, statistics.relative_error);
}

// A wrong Reshape preserves values and their order, so its output is paired and the error appears one node later.
std::optional<Explanation> MismatchExplainer::explain_reshape() const {
  if (!compares_activations_ || candidate_nodes_.empty() || reference_nodes_.empty() ||
      subgraphs_.candidate.get_compute_nodes().empty())
    return std::nullopt;
  const bool have_same_op_type = candidate_nodes_.size() == 1 && reference_nodes_.size() == 1 &&
                                 candidate_nodes_[0]->op_type == reference_nodes_[0]->op_type;
  const bool is_cross_format_data_movement = !is_same_format() && candidate_nodes_[0]->has_trait(kDataMovement) &&
                                             reference_nodes_[0]->has_trait(kDataMovement);
  if (!have_same_op_type && !is_cross_format_data_movement) return std::nullopt;
  const auto get_first_input = [](const BackwardSlice& slice, const Node* node) {
    return node->inputs.empty() || node->inputs[0] == kNoValue ? kNoValue : slice.source_values[node->inputs[0]];
  };
  const ValueId candidate_input = get_first_input(subgraphs_.candidate, candidate_nodes_[0]);
  const ValueId reference_input = get_first_input(subgraphs_.reference, reference_nodes_[0]);
  if (candidate_input == kNoValue || reference_input == kNoValue || candidate_.producer(candidate_input) == kNoNode)
    return std::nullopt;
  const Node& source = candidate_.producer_node(candidate_input);
  const Tensor expected = flatten_value(reference_.get_value(reference_input));
  const Tensor actual = flatten_value(candidate_.get_value(candidate_input));
  if (!is_value_preserving(source) || is_regrouping(expected.shape(), actual.shape()) ||
      !tensors_match(expected, actual)) {
    return std::nullopt;
  }
  NodeList nodes = {&source, candidate_nodes_[0]};
  if (source.inputs.size() > 1 && source.inputs[1] != kNoValue) append(nodes, find_compute_producer(source.inputs[1]));
  return make_explanation(nodes, reference_nodes_, {diagnostics::kReshapeMismatch(actual.shape(), expected.shape())});
}

Explanation MismatchExplainer::explain_edit(const GraphEdit& edit) const {
  const Node* candidate_node = edit.node == kNoNode ? nullptr : &subgraphs_.candidate.graph.nodes[edit.node];
  const Node* reference_node =
      edit.reference_node == kNoNode ? nullptr : &subgraphs_.reference.graph.nodes[edit.reference_node];
  const auto describe_edited_operand = [&](const BackwardSlice& slice, const Node* node) {
    return Diagnostics{describe_operand(slice.graph.values[node->inputs[edit.input_index]])};
  };
  switch (edit.kind) {
    case Kind::parameters:
      return explain_parameters(edit.parameter_edit);
    case Kind::attribute: {
      Explanation result =
          make_explanation({candidate_node}, {reference_node}, describe_attribute_edit(edit, *candidate_node));
      if (edit.attributes.size() == 1) result.kind = make_attribute_key(edit.attributes.front());
      return result;
    }
    case Kind::operator_type: {
      // Two formats have different names even for one operator.
      Explanation result = make_explanation(
          include_identity_consumer(*candidate_node), {reference_node},
          {is_same_format() ? diagnostics::kOpTypeMismatch(candidate_node->op_type, reference_node->op_type)
                            : diagnostics::kOperatorNotEquivalent(reference_node->op_type, reference_node->name)});
      if (!is_same_format()) {
        result.kind =
            make_kind_key(diagnostics::kOpTypeMismatch.code, {candidate_node->op_type, reference_node->op_type});
        result.finding.diagnostics.evidence = describe_region_evidence();
      }
      return result;
    }
    case Kind::operand:
      return explain_operand(edit, *candidate_node, *reference_node);
    case Kind::missing_node: {
      Explanation result = explain_missing_node(*reference_node, edit.input_index);
      // The summary shows neither the arguments that another format keeps in attributes, nor other missing nodes.
      if (!is_same_format() || reference_nodes_.size() > subgraphs_.candidate.get_compute_nodes().size() + 1)
        result.finding.diagnostics.evidence = describe_node_parameters(subgraphs_, Side::reference);
      return result;
    }
    case Kind::missing_operand:
      return make_explanation(
          candidate_nodes_, {reference_node},
          {diagnostics::kMissingOperand(reference_node->op_type, reference_node->name, edit.input_index,
                                        describe_edited_operand(subgraphs_.reference, reference_node))},
          make_kind_key(diagnostics::kMissingOperand.code, {int64_t{edit.input_index}}));
    case Kind::extra_node: {
      Explanation result = make_explanation(include_data_movement_producer(*candidate_node, edit.input_index),
                                            reference_nodes_, {diagnostics::kExtraNode(candidate_node->op_type)});
      // In a decomposition, removing a node may only compensate for another fault.
      if (!is_same_format() && !reference_nodes_.empty())
        result.finding.diagnostics.evidence = describe_region_evidence();
      return result;
    }
    case Kind::permuted_input:
      return make_explanation({candidate_node}, select_reference_nodes(),
                              {diagnostics::kPermutedInput(edit.input_index, edit.axes)});
    case Kind::extra_operand:
      return make_explanation(
          {candidate_node}, reference_nodes_,
          {diagnostics::kExtraOperand(edit.input_index, describe_edited_operand(subgraphs_.candidate, candidate_node))},
          make_kind_key(diagnostics::kExtraOperand.code, {int64_t{edit.input_index}}));
    case Kind::swapped_inputs:
      break;
  }
  return add_producer_weights(make_explanation({candidate_node}, reference_nodes_,
                                               {diagnostics::kSwappedInputs(edit.input_index, edit.input_index + 1)}),
                              find_swapped_weights_cause(get_constant_mismatch()));
}

Explanation MismatchExplainer::explain_operand(const GraphEdit& edit, const Node& candidate_node,
                                               const Node& reference_node) const {
  const ValueId operand = candidate_node.inputs[edit.input_index];
  const ValueId source = subgraphs_.candidate.source_values[operand];
  const Tensor& stored_operand = subgraphs_.candidate.graph.values[operand].constant;
  const Tensor actual = edit.encoding != nullptr ? edit.encoding->decode(stored_operand) : stored_operand;
  if (std::optional<Explanation> nested_cause = explain_computed_operand(edit, candidate_node, source))
    return *nested_cause;

  const int64_t input_index = edit.input_index;
  if (std::max(actual.count(), edit.expected.count()) <= kMaxLiteralElementCount) {
    const Diagnostic expected = describe_values(edit.expected);
    return make_explanation({&candidate_node}, {&reference_node},
                            {diagnostics::kLiteralMismatch(input_index, {describe_values(actual)}, {expected})},
                            make_literal_key(input_index, expected));
  }
  const bool is_weight = is_weight_edit(edit, candidate_, source);
  const auto& spec = is_weight ? diagnostics::kWeightMismatch : diagnostics::kOperandMismatch;
  const auto [difference, difference_key] = relate_edited_operand(get_constant_mismatch(), edit);
  return make_explanation(
      include_data_movement_producer(candidate_node, edit.input_index), {&reference_node},
      {spec(input_index, {describe_operand(subgraphs_.candidate.graph.values[operand])}, {difference})},
      make_kind_key(diagnostics::kOperandMismatch.code, {input_index, difference_key}),
      is_weight ? Cause::weights : Cause::graph);
}

// Searches for the fault among the nodes that compute the operand `source`, such as a mask or table.
std::optional<Explanation> MismatchExplainer::explain_computed_operand(const GraphEdit& edit, const Node& consumer,
                                                                       ValueId source) const {
  if (!compares_activations_ || candidate_.producer(source) == kNoNode) return std::nullopt;
  const ValueId matched_value = subgraphs_.reference.source_values[edit.reference_operand];
  const LayoutTransform layout{.from = reference_.get_tensor(matched_value).shape(),
                               .to = candidate_.get_tensor(source).shape()};
  const MismatchExplainer operand_explainer(reference_, candidate_, {source, {matched_value, layout}}, history_);
  if (operand_explainer.subgraphs_.candidate.get_compute_nodes().empty()) return std::nullopt;
  std::optional<GraphEdit> nested_cause = find_edit(operand_explainer.subgraphs_, history_);
  if (!nested_cause) nested_cause = find_fitted_edit(operand_explainer.subgraphs_, history_);
  const bool is_data_movement_only = std::ranges::all_of(
      operand_explainer.candidate_nodes_, [](const Node* node) { return node->has_trait(kDataMovement); });
  const bool is_weight = is_weight_edit(edit, candidate_, source);
  const bool is_decoding_only = std::ranges::all_of(operand_explainer.candidate_nodes_, [](const Node* node) {
    return node->has_trait(kDataMovement | kDequantises);
  });
  if (is_decoding_only && is_weight && !nested_cause) return std::nullopt;
  if (is_data_movement_only && is_weight && (!nested_cause || nested_cause->kind == Kind::operand)) {
    return std::nullopt;  // a wrong weight followed by a Transpose
  }
  Explanation result =
      nested_cause ? operand_explainer.explain_edit(*nested_cause) : operand_explainer.explain_region();
  if (nested_cause && nested_cause->kind != Kind::parameters)
    result.corrections = list_edit_corrections(operand_explainer.get_constant_mismatch(), *nested_cause);
  result.finding.diagnostics.summary.push_back(diagnostics::kResultConsumer(consumer.op_type, consumer.name));
  if (!nested_cause && result.finding.place.nodes.size() < kMaxNodesPerLocation)
    result.finding.place.nodes.push_back(consumer.name);
  return result;
}

bool has_correcting_edit(IncrementalExecutor& reference, IncrementalExecutor& candidate, const Mismatch& mismatch,
                         ParameterSearchHistory& history) {
  return MismatchExplainer(reference, candidate, mismatch, history).has_edit();
}

Explanation explain_mismatch(IncrementalExecutor& reference, IncrementalExecutor& candidate, const Mismatch& mismatch,
                             ParameterSearchHistory& history) {
  return MismatchExplainer(reference, candidate, mismatch, history).run();
}

}  // namespace tensorblame
