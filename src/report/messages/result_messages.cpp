#include "report/messages/result_messages.h"

#include <algorithm>

#include "report/messages/messages.h"

namespace tensorblame {

void render_messages(OpsReport& report) {
  for (OperatorSummary& summary : report.operators) {
    for (OperatorSignature& signature : summary.signatures)
      signature.accuracy.detail = render_message(signature.accuracy.diagnostics.detail);
  }
  report.notes = render_unique_messages(report.diagnostics.notes);
  report.unchecked = render_unique_messages(report.diagnostics.unchecked);
}

void render_messages(FixReport& report) {
  for (Finding& finding : report.corrected_findings) render_messages(finding);
  for (HighPrecisionRegion& region : report.regions) region.reason = render_message(region.diagnostics.reason);
  for (ExcludedNodes& nodes : report.excluded_nodes) nodes.reason = render_message(nodes.diagnostics.reason);
  std::ranges::stable_sort(report.excluded_nodes, {}, &ExcludedNodes::reason);
  report.notes = render_unique_messages(report.diagnostics.notes);
}

void render_messages(ModelResult& model_result) {
  render_messages(model_result.report);
  for (FailureRecord& record : model_result.failures) {
    if (!record.diagnostics.label.empty()) record.label = render_message(record.diagnostics.label);
    if (!record.diagnostics.message.empty()) record.message = render_message(record.diagnostics.message);
    if (!record.diagnostics.reason.empty()) record.reason = render_message(record.diagnostics.reason);
  }
}

void render_messages(SuiteReport& report) {
  for (SuiteGroup& group : report.groups) {
    group.title = render_message(group.diagnostics.title);
    group.evidence = render_unique_messages(group.diagnostics.evidence);
  }
  report.notes = render_unique_messages(report.diagnostics.notes);
}

}  // namespace tensorblame
