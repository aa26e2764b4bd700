#include "analysis/triage/cluster_description.h"

#include <absl/strings/match.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_split.h>

#include <string>
#include <variant>

#include "analysis/triage/diagnostics.h"
#include "analysis/triage/message_normalisation.h"

namespace tensorblame {
namespace {

constexpr size_t kMaxGroupTitleLength = 100;
constexpr size_t kMaxEvidenceMessageLength = 600;

// Abbreviates the reason of `record` for a title. A load error's title applies to many files, so it omits the remedy
// and absolute paths. Other messages keep words that start with "/", which may be ONNX node names.
std::string abbreviate_reason(const FailureRecord& record) {
  std::string text = record.reason.empty() ? record.message : record.reason;
  if (record.kind != FailureKind::load_error) return get_first_line(text, kMaxGroupTitleLength);
  text = text.substr(0, text.find("; "));
  std::string reason;
  for (const absl::string_view word : absl::StrSplit(text, ' ')) {
    if (!absl::StartsWith(word, "/")) absl::StrAppend(&reason, reason.empty() ? "" : " ", word);
  }
  return get_first_line(reason, kMaxGroupTitleLength);
}

Diagnostics describe_cluster_subject(const FailureCluster& cluster) {
  if (!cluster.rule)
    return {cluster.label.empty() ? diagnostics::kSubjectWholeModel() : diagnostics::kSubjectLabel(cluster.label)};
  const FailureRule& rule = *cluster.rule;
  Diagnostics subject = {rule.op_type.empty() ? diagnostics::kSubjectAnyOperator()
                                              : diagnostics::kSubjectOperator(rule.op_type)};
  if (!rule.conditions.empty()) subject.push_back(diagnostics::kSubjectConditions(rule.conditions));
  return subject;
}

Diagnostic create_cluster_title(const FailureCluster& cluster) {
  const FailureRecord& record = *cluster.cases.front().record;
  const Diagnostics subject = describe_cluster_subject(cluster);
  const bool has_subject = cluster.rule || !cluster.label.empty();
  if (!record.is_located)
    return cluster.rule ? diagnostics::kGroupSuspectedCause(subject) : diagnostics::kGroupUnlocatedMismatch();
  switch (record.kind) {
    case FailureKind::crash:
      return record.exceeded_memory_limit ? diagnostics::kGroupOutOfMemory(subject) : diagnostics::kGroupCrash(subject);
    case FailureKind::timeout:
      return diagnostics::kGroupTimeout(subject);
    case FailureKind::graph:
      return diagnostics::kGroupGraphMismatch(subject);
    case FailureKind::weights:
      return diagnostics::kGroupWeightMismatch(subject);
    case FailureKind::precision:
      return diagnostics::kGroupPrecisionLoss(subject);
    case FailureKind::runtime_error:
      return has_subject ? diagnostics::kGroupRuntimeError(subject)
                         : diagnostics::kGroupUnlocatedRuntimeError(abbreviate_reason(record));
    case FailureKind::major_mismatch:
      return diagnostics::kGroupMajorMismatch(subject);
    case FailureKind::minor_mismatch:
      return diagnostics::kGroupMinorMismatch(subject);
    case FailureKind::rounding:
      return has_subject ? diagnostics::kGroupOperatorRounding(subject) : diagnostics::kGroupRounding();
    case FailureKind::load_error:
      return diagnostics::kGroupLoadError(abbreviate_reason(record));
    case FailureKind::unchecked:
      return has_subject ? diagnostics::kGroupLabelledUnchecked(subject)
                         : diagnostics::kGroupUnchecked(abbreviate_reason(record));
    case FailureKind::wrong_result:
      break;
  }
  return diagnostics::kGroupWrongResult(subject);
}

bool has_title_reason(const Diagnostic& title, const std::string& reason) {
  const bool has_reason = diagnostics::kGroupUnlocatedRuntimeError.matches(title) ||
                          diagnostics::kGroupLoadError.matches(title) || diagnostics::kGroupUnchecked.matches(title);
  return has_reason && std::get<std::string>(get_field(title, "reason")) == reason;
}

Diagnostics describe_passing_nodes(const std::string& op_type, int64_t node_count) {
  if (op_type.empty()) return {diagnostics::kPassingNodes(node_count)};
  return {node_count == 1 ? diagnostics::kPassingOperatorNode(op_type)
                          : diagnostics::kPassingOperatorNodes(op_type, node_count)};
}

Diagnostics describe_alternative_conditions(const FailureRule& rule) {
  Diagnostics conditions;
  for (const std::string& condition : rule.alternative_conditions)
    conditions.push_back(diagnostics::kSubjectConditions({condition}));
  if (conditions.empty()) return {};
  return {diagnostics::kAlternativeConditions(conditions)};
}

Diagnostic describe_rule_support(const FailureRule& rule, bool is_located) {
  const Diagnostics alternatives = describe_alternative_conditions(rule);
  if (!is_located) return diagnostics::kRuleFromOutputsOnly(alternatives);
  if (rule.covered_passing_count > 0)
    return diagnostics::kRuleHasCounterexamples(describe_passing_nodes(rule.op_type, rule.covered_passing_count),
                                                alternatives);
  if (rule.uncovered_passing_count > 0)
    return diagnostics::kRuleExcludesPassingNodes(describe_passing_nodes(rule.op_type, rule.uncovered_passing_count),
                                                  alternatives);
  return rule.op_type.empty() ? diagnostics::kNoPassingNodes(alternatives)
                              : diagnostics::kNoPassingOperatorNodes(rule.op_type, alternatives);
}

}  // namespace

SuiteGroupDiagnostics describe_cluster(const FailureCluster& cluster, const FailureRecord& example,
                                       std::string_view example_model) {
  SuiteGroupDiagnostics description{.title = {create_cluster_title(cluster)}};
  if (!example.message.empty() && !has_title_reason(description.title.front(), example.message)) {
    description.evidence.push_back(
        diagnostics::kGroupExample(example_model, get_first_line(example.message, kMaxEvidenceMessageLength)));
  }
  if (cluster.rule) description.evidence.push_back(describe_rule_support(*cluster.rule, example.is_located));
  return description;
}

}  // namespace tensorblame
