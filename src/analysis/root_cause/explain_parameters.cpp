// Explanations for a fault that other parameter values repair.
#include <algorithm>

#include "analysis/root_cause/diagnostics.h"
#include "analysis/root_cause/difference_description.h"
#include "analysis/root_cause/error_pattern.h"
#include "analysis/root_cause/mismatch_explainer.h"
#include "analysis/root_cause/parameter_listing.h"

namespace tensorblame {
namespace {

Diagnostics describe_literal_value(const ParameterValue& value) {
  if (const auto* number = std::get_if<int64_t>(&value)) return {diagnostics::kIntegerScalar(*number)};
  if (const auto* number = std::get_if<double>(&value)) return {diagnostics::kFloatScalar(*number)};
  return {diagnostics::kIntegerList(std::get<Shape>(value))};
}

// `node` is the first node of the changed parameter.
Diagnostic describe_parameter_change(const ParameterChange& change, Side side, const Node& node) {
  const Parameter& parameter = change.parameter;
  const std::string old_text = format_parameter_value(parameter.value);
  const std::string new_text = format_parameter_value(change.value);
  if (side == Side::reference && parameter.is_literal())
    return diagnostics::kReferenceLiteralMismatch(node.op_type, node.name, parameter.input_index, old_text, new_text);
  if (side == Side::reference)
    return diagnostics::kReferenceAttributeMismatch(node.op_type, node.name, parameter.attribute, old_text, new_text);
  const bool is_inferred = change.source_node == kNoNode;
  if (parameter.is_literal()) {
    return (is_inferred ? diagnostics::kInferredLiteralMismatch : diagnostics::kLiteralMismatch)(
        parameter.input_index, describe_literal_value(parameter.value), describe_literal_value(change.value));
  }
  return (is_inferred ? diagnostics::kInferredAttributeMismatch : diagnostics::kAttributeMismatch)(parameter.attribute,
                                                                                                   old_text, new_text);
}

std::string make_change_key(const ParameterChange& change) {
  const Parameter& parameter = change.parameter;
  if (parameter.is_literal())
    return make_literal_key(parameter.input_index, describe_literal_value(change.value).front());
  return make_attribute_key(
      {parameter.attribute, format_parameter_value(parameter.value), format_parameter_value(change.value)});
}

}  // namespace

std::string make_attribute_key(const GraphEdit::AttributeChange& change) {
  return make_kind_key(diagnostics::kAttributeMismatch.code,
                       {change.name, change.candidate_value.value_or(""), change.reference_value.value_or("")});
}

std::string make_literal_key(int64_t input_index, const Diagnostic& expected) {
  // The key omits the code of `expected`, so that equal integer and floating-point literals are grouped.
  return make_kind_key(diagnostics::kLiteralMismatch.code, {input_index, expected.fields.front().value});
}

// Returns none if a changed operand depends on the inputs, since no constant can then replace it.
std::vector<Correction> MismatchExplainer::list_parameter_corrections(const ParameterEdit& edit) const {
  const BackwardSlice& slice = subgraphs_.candidate;
  std::vector<Correction> corrections;
  for (const ParameterChange& change : edit.changes) {
    // All changes have the same nodes, in the same order.
    corrections.resize(change.parameter.nodes.size());
    auto correction = corrections.begin();
    for (const Assignment& assignment : change.parameter.make_assignments(change.value)) {
      const Node& node = slice.graph.nodes[assignment.node];
      correction->node = node.name;
      if (assignment.input_index < 0) {
        correction->attributes.push_back(assignment.value);
      } else if (candidate_.category(slice.source_values[node.inputs[assignment.input_index]]) >
                 ValueCategory::weight) {
        return {};
      } else {
        correction->operands[assignment.input_index] = [literal = std::get<Tensor>(assignment.value.value)] {
          return literal;
        };
      }
      ++correction;
    }
  }
  return corrections;
}

Explanation MismatchExplainer::explain_parameters(const ParameterEdit& edit) const {
  const bool is_candidate = edit.side == Side::candidate;
  const std::vector<Node>& candidate_nodes = subgraphs_.candidate.graph.nodes;
  const std::vector<Node>& reference_nodes = subgraphs_.reference.graph.nodes;
  const ParameterChange& first_change = edit.changes.front();
  const Parameter& first_parameter = first_change.parameter;
  NodeList changed_nodes;
  for (const NodeId id : first_parameter.nodes)
    changed_nodes.push_back(&(is_candidate ? candidate_nodes : reference_nodes)[id]);
  Diagnostics summary;
  std::string kind;
  for (const ParameterChange& change : edit.changes) {
    summary.push_back(describe_parameter_change(change, edit.side, *changed_nodes.front()));
    kind += make_change_key(change);
  }
  changed_nodes.resize(std::min(changed_nodes.size(), kMaxNodesPerLocation));
  Explanation result;
  if (!is_candidate) {
    const NodeList nodes =
        edit.candidate_node == kNoNode ? rank_region_nodes() : NodeList{&candidate_nodes[edit.candidate_node]};
    result = make_explanation(nodes, changed_nodes, summary, kind);
    result.finding.diagnostics.evidence = describe_node_parameters(subgraphs_, Side::candidate);
  } else if (first_change.source_node != kNoNode) {
    result = make_explanation(changed_nodes, {&reference_nodes[first_change.source_node]}, summary, kind);
  } else {
    result = make_explanation(changed_nodes, select_reference_nodes(), summary, kind);
    describe_inferred_value(first_parameter, result.finding.diagnostics);
  }
  if (is_candidate) result.corrections = list_parameter_corrections(edit);
  // One setting may reach several operator types, as an epsilon reaches plain and fused normalisations.
  if (!first_parameter.is_literal()) result.kind = kind;
  return result;
}

// Adds the context of a value that the reference does not contain.
void MismatchExplainer::describe_inferred_value(const Parameter& parameter, FindingDiagnostics& finding) const {
  if (parameter.is_literal()) {
    const ValueId operand = subgraphs_.candidate.graph.nodes[parameter.nodes.front()].inputs[parameter.input_index];
    const NodeList producers = find_compute_producer(subgraphs_.candidate.source_values[operand]);
    if (!producers.empty() && !producers[0]->inputs.empty())
      finding.summary.push_back(diagnostics::kOperandProducer(producers[0]->op_type, producers[0]->name));
  }
  if (have_same_element_count()) {
    if (const auto relation = find_relation(get_decoded_expected(), get_decoded_actual()))
      finding.summary.push_back(diagnostics::kResultDifference({*relation}));
  }
  finding.evidence = describe_node_parameters(subgraphs_, Side::reference);
}

}  // namespace tensorblame
