#include "analysis/core/accepted_differences.h"

#include <fnmatch.h>

#include <algorithm>
#include <cmath>

#include "analysis/core/diagnostics.h"
#include "analysis/core/tensor_comparison.h"
#include "numerics/error_limits.h"
#include "numerics/precision_limits.h"
#include "support/vector_utils.h"

namespace tensorblame {
namespace {

bool matches_glob(const std::string& pattern, const std::string& name) {
  return pattern.empty() || pattern == name || fnmatch(pattern.c_str(), name.c_str(), FNM_NOESCAPE) == 0;
}

bool matches_entry(const AcceptedDifference& entry, const Finding& finding, const Place& location) {
  const auto matches_node_name = [&](const std::string& node) { return matches_glob(entry.node, node); };
  return entry.cause.value_or(finding.cause) == finding.cause && matches_glob(entry.op_type, finding.op_type) &&
         matches_glob(entry.scope, location.scope) && std::ranges::any_of(location.nodes, matches_node_name);
}

std::string get_first_node_name(const Place& location) { return location.nodes.empty() ? "" : location.nodes.front(); }

// `finding.damage` is 0 if the output error was not measured.
bool is_within_error_limit(const AcceptedDifference& entry, const Finding& finding) {
  return !entry.max_output_error || (finding.damage > 0 && finding.damage <= *entry.max_output_error);
}

int64_t to_entry_number(size_t index) { return static_cast<int64_t>(index) + 1; }

class AcceptanceMatcher {
 public:
  AcceptanceMatcher(Report& report, std::span<const AcceptedDifference> entries)
      : report_(report), entries_(entries), is_used_(entries.size()) {}

  void run() {
    for (Finding& finding : report_.findings) evaluate_finding(finding);
    // The text report truncates the list, so unaccepted findings are sorted first.
    move_to_front(report_.findings, [](const Finding& finding) { return !finding.accepted; });
    for (size_t index = 0; index < entries_.size(); ++index) {
      if (is_used_[index]) continue;
      report_.diagnostics.stale_acceptances.push_back(
          diagnostics::kStaleAcceptance(to_entry_number(index), entries_[index].reason));
    }
    if (are_all_findings_accepted(report_)) report_residual_error();
  }

 private:
  // Returns the first entry that accepts `location`. If none does, returns null and sets `rejection_reason` unless
  // already set.
  const AcceptedDifference* find_accepting_entry(const Finding& finding, const Place& location,
                                                 std::optional<Diagnostic>& rejection_reason) {
    const AcceptedDifference* accepting_entry = nullptr;
    Diagnostic reason = diagnostics::kLocationNotAccepted(get_first_node_name(location));
    for (size_t index = 0; index < entries_.size(); ++index) {
      const AcceptedDifference& entry = entries_[index];
      if (!matches_entry(entry, finding, location)) continue;
      is_used_[index] = has_matching_entry_ = true;
      if (!is_within_error_limit(entry, finding)) {
        reason =
            finding.damage > 0
                ? diagnostics::kAcceptanceLimitExceeded(to_entry_number(index), *entry.max_output_error, finding.damage)
                : diagnostics::kAcceptanceLimitUnverified(to_entry_number(index), *entry.max_output_error);
      } else if (accepting_entry == nullptr) {
        accepting_entry = &entry;
      }
    }
    if (accepting_entry == nullptr && !rejection_reason) rejection_reason = reason;
    return accepting_entry;
  }

  void evaluate_finding(Finding& finding) {
    has_matching_entry_ = false;
    std::optional<Diagnostic> rejection_reason;
    const AcceptedDifference* first_entry = find_accepting_entry(finding, finding.place, rejection_reason);
    for (const Place& location : finding.repeats) find_accepting_entry(finding, location, rejection_reason);
    if (!rejection_reason) {
      finding.accepted = first_entry->reason;
      accepted_error_ += first_entry->max_output_error.value_or(finding.damage);
    } else if (has_matching_entry_) {
      Diagnostics& notes = report_.diagnostics.notes;
      notes.insert(notes.begin(), diagnostics::kFindingNotAccepted(finding.op_type, get_first_node_name(finding.place),
                                                                   {*rejection_reason}));
    }
  }

  // The search for smaller error sources stops at a defect, so an accepted defect could mask them. Reports any output
  // error that the accepted findings do not explain.
  void report_residual_error() {
    for (const TensorComparison& output : report_.outputs) {
      const double error = get_reported_error(output);
      const double rounding_limit = compute_error_limits({output.rounding_floor.value_or(0)}).front();
      if (error <= extrapolate_sample_error(accepted_error_ + report_.model_error.value_or(0)) + rounding_limit)
        continue;
      report_.diagnostics.unchecked.push_back(
          std::isfinite(error) ? diagnostics::kUnacceptedOutputError(output.name, error, accepted_error_)
                               : diagnostics::kUnacceptedNonfiniteOutput(output.name, accepted_error_));
      return;
    }
  }

  Report& report_;
  std::span<const AcceptedDifference> entries_;
  std::vector<bool> is_used_;
  bool has_matching_entry_ = false;  // an entry matches a location of the current finding
  double accepted_error_ = 0;
};

}  // namespace

void apply_accepted_differences(Report& report, std::span<const AcceptedDifference> entries) {
  AcceptanceMatcher(report, entries).run();
}

bool are_all_findings_accepted(const Report& report) {
  return !report.findings.empty() &&
         std::ranges::all_of(report.findings, [](const Finding& finding) { return finding.accepted.has_value(); });
}

PassStatus get_pass_status(const Report& report) {
  // A new report may be unrendered, and a stored report may have text without diagnostics.
  const bool has_gate_failures = !report.diagnostics.gate_failures.empty() || !report.gate_failures.empty();
  const bool has_unchecked_items = !report.diagnostics.unchecked.empty() || !report.unchecked.empty();
  if (has_gate_failures) return PassStatus::failed;
  if (are_all_findings_accepted(report)) return has_unchecked_items ? PassStatus::inconclusive : PassStatus::passed;
  if (report.verdict == Verdict::precision || report.verdict == Verdict::defect) return PassStatus::failed;
  return report.verdict == Verdict::inconclusive ? PassStatus::inconclusive : PassStatus::passed;
}

}  // namespace tensorblame
