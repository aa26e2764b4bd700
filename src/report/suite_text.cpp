#include "report/suite_text.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>

#include "analysis/triage/model_result.h"
#include "report/text.h"

namespace tensorblame {
namespace {

std::string format_tolerance(double tolerance) {
  return std::isfinite(tolerance) ? fmt::format("rtol = atol = {:.2g}", round_up_tolerance(tolerance))
                                  : "NaN to count as equal";
}

}  // namespace

std::string format_required_tolerance(const SuiteModel& model) {
  const bool exceeds_tolerance = model.match_counts && !model.match_counts->is_exact() && model.required_tolerance > 0;
  return exceeds_tolerance && model.verdict == Verdict::rounding
             ? "needs " + format_tolerance(*model.required_tolerance)
             : "";
}

std::vector<std::string> format_group_evidence(const SuiteGroup& group) {
  std::vector<std::string> lines = group.evidence;
  if (group.required_tolerance > 0) {
    lines.push_back(
        fmt::format("The difference is within the expected rounding error of these formats. The whole group needs {}.",
                    format_tolerance(*group.required_tolerance)));
  }
  return lines;
}

std::string format_headline(const SuiteReport& report) {
  const std::vector<SuiteModel>& models = report.models;
  std::vector<std::string> parts;
  const auto append_count = [&](std::string_view label, const auto& predicate) {
    if (const int64_t count = std::ranges::count_if(models, predicate))
      parts.push_back(fmt::format("{} {}", format_integer(count), label));
  };
  const std::string model_count_text = format_count(std::ssize(models), "model");
  if (std::ranges::all_of(models, is_log_only)) {
    append_count("exact", [](const SuiteModel& model) { return model.match_counts->is_exact(); });
    append_count("minor mismatch", [](const SuiteModel& model) {
      return !model.match_counts->is_exact() && !is_major_mismatch(*model.match_counts);
    });
    append_count("major mismatch", [](const SuiteModel& model) { return is_major_mismatch(*model.match_counts); });
    return fmt::format("{} in the log: {}", model_count_text, join_strings(parts, ", "));
  }
  append_count("passed", [](const SuiteModel& model) { return model.has_passed(); });
  append_count("failed", [](const SuiteModel& model) { return model.has_failed(); });
  append_count("inconclusive", [](const SuiteModel& model) { return !model.has_passed() && !model.has_failed(); });
  return fmt::format("{}{}: {}", model_count_text,
                     report.runtimes.empty() ? "" : " (" + join_strings(report.runtimes, "; ") + ")",
                     join_strings(parts, ", "));
}

std::string format_change_counts(const SuiteReport& report) {
  const auto count_changes = [&](SuiteChange::Kind kind) {
    return std::ranges::count(report.changes, kind, &SuiteChange::kind);
  };
  return fmt::format("{}, {} fixed", format_count(count_changes(SuiteChange::Kind::regression), "regression"),
                     format_integer(count_changes(SuiteChange::Kind::fix)));
}

std::string_view get_change_label(SuiteChange::Kind kind) {
  constexpr std::string_view kLabels[] = {"regression", "fixed", "changed", "missing"};
  return kLabels[static_cast<size_t>(kind)];
}

}  // namespace tensorblame
