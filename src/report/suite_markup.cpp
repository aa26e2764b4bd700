#include <fmt/core.h>

#include <algorithm>
#include <map>

#include "report/junit.h"
#include "report/markup.h"
#include "report/suite_renderers.h"
#include "report/suite_text.h"
#include "serialization/derived_values.h"
#include "serialization/enum_names.h"

namespace tensorblame {
namespace {

// GitHub limits an issue to 65,536 characters. Each table may use a quarter of `kMaxIssueLength`.
constexpr size_t kMaxIssueLength = 64'000;
constexpr size_t kMaxMarkdownModelCount = 40;

// Concatenates `items` up to `max_length` bytes, then appends a line with the count of omitted items.
std::string concatenate_within_limit(const std::vector<std::string>& items, size_t max_length,
                                     std::string_view item_label) {
  std::string text;
  for (size_t index = 0; index < items.size(); ++index) {
    if (text.size() + items[index].size() > max_length) {
      return text + fmt::format("\nOmitted to fit the length limit: {}.\n",
                                format_count(static_cast<int64_t>(items.size() - index), item_label));
    }
    text += items[index];
  }
  return text;
}

std::string render_markdown_model_item(const SuiteModel& model) {
  const std::string tolerance_note = format_required_tolerance(model);
  return fmt::format("- {}{}{}\n", format_markdown_code(model.name),
                     model.match_counts ? ": " + format_markdown_code(format_match_line(*model.match_counts)) : "",
                     tolerance_note.empty() ? "" : ", " + tolerance_note);
}

std::string render_markdown_group(const SuiteReport& report, size_t index) {
  const SuiteGroup& group = report.groups[index];
  std::string text = fmt::format("\n### {}. {}\n\n", index + 1, escape_markdown(format_group_summary(group)));
  for (const std::string& line : format_group_evidence(group)) text += escape_markdown(line) + "\n\n";
  if (!group.reproducer_directory.empty())
    text += fmt::format("Reproducer: {}\n\n", format_markdown_code(group.reproducer_directory));
  const size_t displayed_count = std::min(group.model_indices.size(), kMaxMarkdownModelCount);
  for (size_t model_index = 0; model_index < displayed_count; ++model_index)
    text += render_markdown_model_item(report.models[group.model_indices[model_index]]);
  if (displayed_count < group.model_indices.size())
    text += fmt::format("- and {} more\n", group.model_indices.size() - displayed_count);
  return text;
}

std::string render_markdown_changes(const SuiteReport& report) {
  if (report.baseline_path.empty()) return {};
  std::string text =
      fmt::format("\nSince {}: {}.\n", format_markdown_code(report.baseline_path), format_change_counts(report));
  if (report.changes.empty()) return text;
  std::vector<std::string> rows;
  rows.reserve(report.changes.size());
  for (const SuiteChange& change : report.changes) {
    rows.push_back(format_markdown_row(
        TableRow{std::string(get_change_label(change.kind)), format_markdown_code(change.name, true),
                 escape_markdown(change.previous_status), escape_markdown(change.current_status)}));
  }
  text +=
      '\n' + format_markdown_row(TableRow{"change", "model", "before", "now"}) + format_markdown_delimiter_row("llll");
  return text + concatenate_within_limit(rows, kMaxIssueLength / 4, "change");
}

std::vector<std::string> get_group_titles(const SuiteModel& model, const SuiteReport& report) {
  std::vector<std::string> titles;
  titles.reserve(model.group_indices.size());
  for (const int group : model.group_indices) titles.push_back(report.groups[group].title);
  return titles;
}

std::vector<std::string> format_failure_reasons(const SuiteModel& model) {
  std::vector<std::string> lines;
  lines.reserve(model.findings.size());
  for (const Finding& finding : model.findings) {
    lines.push_back(fmt::format("{} {}: {} {}", finding.op_type, format_quoted_names(finding.place.nodes),
                                finding.summary, finding.evidence));
  }
  lines.insert(lines.end(), model.gate_failures.begin(), model.gate_failures.end());
  lines.insert(lines.end(), model.unchecked.begin(), model.unchecked.end());
  return lines;
}

std::map<std::string_view, SuiteChange::Kind> index_changes_by_name(const SuiteReport& report) {
  std::map<std::string_view, SuiteChange::Kind> changes;
  for (const SuiteChange& change : report.changes) changes[change.name] = change.kind;
  return changes;
}

}  // namespace

std::string render_markdown(const SuiteReport& report) {
  std::string text = fmt::format("## {}\n", escape_markdown(format_headline(report)));
  for (const std::string& note : report.notes) text += '\n' + escape_markdown(note) + '\n';
  text += render_markdown_changes(report);
  std::vector<std::string> rows;
  std::vector<std::string> sections;
  for (size_t index = 0; index < report.groups.size(); ++index) {
    const SuiteGroup& group = report.groups[index];
    rows.push_back(format_markdown_row(
        TableRow{std::to_string(index + 1), escape_markdown(group.title), std::to_string(group.model_indices.size())}));
    sections.push_back(render_markdown_group(report, index));
  }
  if (!rows.empty())
    text += '\n' + format_markdown_row(TableRow{"", "cause", "models"}) + format_markdown_delimiter_row("rlr") +
            concatenate_within_limit(rows, kMaxIssueLength / 4, "group");
  std::string exact_match_items;
  for (const SuiteModel& model : report.models)
    exact_match_items += is_log_only(model) && model.has_passed() ? render_markdown_model_item(model) : "";
  if (!exact_match_items.empty()) sections.push_back("\n### Passing models\n\n" + exact_match_items);
  return text + concatenate_within_limit(sections, kMaxIssueLength - std::min(text.size(), kMaxIssueLength), "section");
}

std::string render_csv(const SuiteReport& report) {
  const auto changes = index_changes_by_name(report);
  std::string text = format_csv_row(TableRow{"name", "verdict", "passed", "groups", "class", "matching", "count",
                                             "needed_tolerance", "line", "reasons", "change", "seconds"});
  for (const SuiteModel& model : report.models) {
    const std::optional<ElementMatchCounts>& match_summary = model.match_counts;
    const auto change = changes.find(model.name);
    text += format_csv_row(TableRow{
        model.name, std::string(get_enum_name(model.verdict)), model.has_passed() ? "true" : "false",
        join_strings(get_group_titles(model, report), "; "),
        match_summary ? std::string(get_match_class(*match_summary)) : "",
        match_summary ? std::to_string(match_summary->matching_count) : "",
        match_summary ? std::to_string(match_summary->total_count) : "",
        model.required_tolerance ? fmt::format("{}", *model.required_tolerance) : "",
        match_summary ? format_match_line(*match_summary) : "", join_strings(format_failure_reasons(model), " "),
        change == changes.end() ? "" : std::string(get_enum_name(change->second)),
        fmt::format("{:.3f}", model.elapsed_seconds)});
  }
  return text;
}

std::string render_junit(const SuiteReport& report, bool only_regressions) {
  const auto changes = index_changes_by_name(report);
  using Result = JunitTestCase::Result;
  std::vector<JunitTestCase> cases;
  for (const SuiteModel& model : report.models) {
    const auto change = changes.find(model.name);
    const bool is_known_failure =
        only_regressions && (change == changes.end() || change->second != SuiteChange::Kind::regression);
    const Result failure_result = is_known_failure     ? Result::skipped
                                  : model.has_failed() ? Result::failure
                                                       : Result::error;
    cases.push_back({.name = model.name,
                     .result = model.has_passed() ? Result::passed : failure_result,
                     .type = std::string(get_enum_name(model.verdict)),
                     .message = join_strings(get_group_titles(model, report), "; "),
                     .detail = join_strings(format_failure_reasons(model), "\n"),
                     .output = model.match_counts ? format_match_line(*model.match_counts) : "",
                     .duration_seconds = model.elapsed_seconds});
  }
  return render_junit_document("tensorblame suite", cases);
}

}  // namespace tensorblame
