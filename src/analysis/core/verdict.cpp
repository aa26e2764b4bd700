#include "analysis/core/verdict.h"

#include <algorithm>

#include "analysis/core/diagnostics.h"
#include "analysis/core/headroom.h"
#include "analysis/core/tensor_comparison.h"

namespace tensorblame {
namespace {

void append_unique(Diagnostics& destination, const Diagnostics& source) {
  for (const Diagnostic& diagnostic : source) {
    if (std::ranges::find(destination, diagnostic) == destination.end()) destination.push_back(diagnostic);
  }
}

bool is_defect(const Finding& finding) { return finding.cause != Cause::precision; }

Verdict determine_verdict(const Report& report) {
  if (std::ranges::any_of(report.findings, is_defect)) return Verdict::defect;
  if (!report.findings.empty()) return Verdict::precision;
  if (!report.diagnostics.unchecked.empty() || report.outputs.empty()) return Verdict::inconclusive;
  return std::ranges::all_of(report.outputs, is_identical) ? Verdict::identical : Verdict::rounding;
}

}  // namespace

ModelDescription describe_model(const Graph& graph) { return {graph.source, graph.format, std::ssize(graph.nodes)}; }

bool is_identical(const TensorComparison& output) {
  const Statistics& statistics = output.statistics;
  return statistics.equal == statistics.count && statistics.actual_nans == 0 && statistics.actual_infinities == 0;
}

bool is_same_finding(const Finding& existing_finding, const Finding& incoming) {
  const auto overlaps = [&](const Place& location) {
    return std::ranges::find_first_of(location.nodes, incoming.place.nodes) != location.nodes.end();
  };
  return (existing_finding.cause == Cause::precision) == (incoming.cause == Cause::precision) &&
         existing_finding.in_reference == incoming.in_reference &&
         (overlaps(existing_finding.place) || std::ranges::any_of(existing_finding.repeats, overlaps));
}

void merge_sample_report(Report& report, Report sample) {
  const auto index = static_cast<int>(report.samples.size());
  for (const auto member : {&Report::outputs, &Report::tensors}) {
    for (TensorComparison& comparison : sample.*member) {
      comparison.sample = index;
      (report.*member).push_back(std::move(comparison));
    }
  }
  const auto existing_count = std::ssize(report.findings);
  if (report.profile.empty() || (existing_count == 0 && !sample.findings.empty())) {
    report.profile = std::move(sample.profile);
    report.profile_sample = index;
  }
  for (Finding& finding : sample.findings) {
    finding.sample = index;
    const auto is_duplicate = [&](const Finding& earlier_finding) { return is_same_finding(earlier_finding, finding); };
    if (std::none_of(report.findings.begin(), report.findings.begin() + existing_count, is_duplicate))
      report.findings.push_back(std::move(finding));
  }
  append_unique(report.diagnostics.notes, sample.diagnostics.notes);
  append_unique(report.diagnostics.unchecked, sample.diagnostics.unchecked);
  if (report.error_shares.empty()) report.error_shares = std::move(sample.error_shares);
  if (report.layer_shares.empty()) report.layer_shares = std::move(sample.layer_shares);
  merge_headroom(report.headroom, std::move(sample.headroom));
  if (sample.model_error) report.model_error = std::max(report.model_error.value_or(0), *sample.model_error);
  if (index == 0) {
    report.checked_nodes = sample.checked_nodes;
    report.unchecked_nodes = sample.unchecked_nodes;
    report.paired_tensors = sample.paired_tensors;
    report.computed_tensors = sample.computed_tensors;
  }
}

void finalise_report(Report& report) {
  std::ranges::stable_sort(report.findings, std::greater<>(),
                           [](const Finding& finding) { return std::pair(is_defect(finding), finding.damage); });
  for (const TensorComparison& output : report.outputs)
    append_unique(report.diagnostics.gate_failures, check_gate(output, report.gate));
  for (const TensorComparison& output : report.outputs) {
    if (output.statistics.unequal_nonfinite == 0 || !report.findings.empty() || !report.diagnostics.unchecked.empty())
      continue;
    report.diagnostics.unchecked.push_back(diagnostics::kUnexplainedNonfiniteOutput(output.name));
  }
  if (const std::optional<Diagnostic> note = describe_intermediate_overflow(report.headroom))
    append_unique(report.diagnostics.notes, {*note});
  report.verdict = determine_verdict(report);
  if (report.verdict != Verdict::rounding) report.error_shares.clear();
}

}  // namespace tensorblame
