#include "driver/model_validation.h"

#include <algorithm>
#include <utility>

#include "analysis/core/verdict.h"
#include "formats/model_format.h"
#include "formats/operand_validation.h"
#include "graph/diagnostics.h"
#include "report/messages/messages.h"
#include "support/error_context.h"
#include "support/fail.h"

namespace tensorblame::driver {
namespace {

std::vector<Finding> find_schema_violations(const Graph& model) {
  std::vector<Finding> findings;
  for (const InvalidNode& node : validate_operands(model, model.model_format->make_schema_provider(model))) {
    Place location{.nodes = {node.name}, .scope = node.scope, .line = node.source_line};
    const auto similar_finding = std::ranges::find_if(findings, [&](const Finding& finding) {
      return finding.op_type == node.op_type && finding.diagnostics.evidence.front().code == node.violation.code;
    });
    if (similar_finding != findings.end()) {
      similar_finding->repeats.push_back(std::move(location));
      continue;
    }
    findings.push_back({.cause = Cause::graph,
                        .op_type = node.op_type,
                        .place = std::move(location),
                        .diagnostics = {.summary = {diagnostics::kInvalidNode()}, .evidence = {node.violation}}});
  }
  return findings;
}

Diagnostics list_invalid_model_diagnostics(const Graph& model) {
  Diagnostics result;
  for (const Finding& finding : find_schema_violations(model)) {
    result.push_back(diagnostics::kInvalidModel(model.source, finding.op_type, finding.place.nodes.front(),
                                                finding.diagnostics.evidence));
  }
  return result;
}

}  // namespace

std::vector<std::string> describe_invalid_nodes(const Graph& model) {
  Diagnostics invalid_nodes = list_invalid_model_diagnostics(model);
  return render_unique_messages(invalid_nodes);
}

void require_valid_model(const Graph& model) {
  const Diagnostics invalid_nodes = list_invalid_model_diagnostics(model);
  if (!invalid_nodes.empty()) fail("{}", render_message(invalid_nodes.front()));
}

Report analyse_with_validation(const Graph* reference, const Graph& candidate,
                               const std::function<Report()>& analyse_models) {
  const std::vector<Finding> findings = find_schema_violations(candidate);
  const Diagnostics unchecked = reference == nullptr ? Diagnostics() : list_invalid_model_diagnostics(*reference);
  if (findings.empty() && unchecked.empty()) return analyse_models();

  // The executor accepts mixed types, so the analysis can usually still find the other faults.
  Report report;
  try {
    report = analyse_models();
  } catch (const Error& error) {
    if (find_error_context(error) == nullptr) throw;  // a usage error, not the failure of a node
    report.command = reference == nullptr ? Command::check : Command::diff;
    if (reference != nullptr) report.reference = describe_model(*reference);
    report.candidate = describe_model(candidate);
    report.diagnostics.unchecked.push_back(diagnostics::kInvalidModelNotAnalysed(error.what()));
  }
  report.findings.insert(report.findings.begin(), findings.begin(), findings.end());
  report.diagnostics.unchecked.insert(report.diagnostics.unchecked.begin(), unchecked.begin(), unchecked.end());
  report.error_shares.clear();
  if (!findings.empty()) report.verdict = Verdict::defect;
  if (report.findings.empty()) report.verdict = Verdict::inconclusive;
  return report;
}

}  // namespace tensorblame::driver
