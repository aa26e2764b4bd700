#include "report/report_markup.h"

#include <fmt/core.h>

#include <algorithm>

#include "analysis/core/accepted_differences.h"
#include "report/junit.h"
#include "report/markup.h"
#include "report/summary_text.h"
#include "report/terminal.h"
#include "serialization/enum_names.h"

namespace tensorblame {
namespace {

// Limits each list so that the report fits in a pull request comment.
constexpr size_t kMaxMarkdownItemCount = 20;

std::string format_truncation_note(size_t item_count) {
  return item_count > kMaxMarkdownItemCount
             ? fmt::format("\nThe JSON report has {} more.\n", item_count - kMaxMarkdownItemCount)
             : "";
}

std::string format_model_paths(const Report& report, std::string (*format_path)(std::string_view)) {
  const std::string candidate = format_path(report.candidate.path);
  return report.command == Command::check ? candidate : candidate + " against " + format_path(report.reference.path);
}

std::string render_markdown_list(std::span<const std::string> lines) {
  std::string text;
  for (const std::string& line : lines.first(std::min(lines.size(), kMaxMarkdownItemCount)))
    text += "- " + escape_markdown(line) + '\n';
  return text + format_truncation_note(lines.size());
}

std::string render_markdown_section(std::string_view title, const std::vector<std::string>& lines) {
  return lines.empty() ? "" : fmt::format("\n### {}\n\n{}", title, render_markdown_list(lines));
}

std::string render_markdown_findings(const Report& report) {
  std::string text;
  for (size_t index = 0; index < std::min(report.findings.size(), kMaxMarkdownItemCount); ++index) {
    const Finding& finding = report.findings[index];
    const std::string cause =
        report.command == Command::compare ? "" : fmt::format("{}: ", get_enum_name(finding.cause));
    text += render_markdown_section(
        fmt::format("{}. {}{}", index + 1, cause, escape_markdown(format_finding_title(finding, ", "))),
        format_finding_explanation(report, finding));
  }
  return text + format_truncation_note(report.findings.size());
}

std::string render_markdown_comparisons(std::string_view title, const Report& report,
                                        std::vector<TensorComparison> tensors) {
  if (tensors.empty()) return {};
  std::ranges::stable_sort(tensors, std::greater<>(), get_severity_key);
  std::string text = fmt::format("\n### {}\n\n", title);
  text += format_markdown_row(TableRow{"name", "shape", "error", "rounding error", "max abs", "PCC"}) +
          format_markdown_delimiter_row("llrrrr");
  for (const TensorComparison& tensor : std::span(tensors).first(std::min(tensors.size(), kMaxMarkdownItemCount))) {
    const Statistics& statistics = tensor.statistics;
    const std::string sample = report.samples.size() > 1 ? fmt::format(", sample {}", tensor.sample + 1) : "";
    text += format_markdown_row(TableRow{
        format_markdown_code(tensor.name, true) + sample, to_string(statistics.shape),
        statistics.unequal_nonfinite > 0 ? "not finite"
                                         : format_percent(tensor.output_error.value_or(statistics.relative_error)),
        tensor.rounding_floor ? format_percent(*tensor.rounding_floor) : "",
        fmt::format("{:.3g}", statistics.max_abs_diff), statistics.pcc ? fmt::format("{:.6f}", *statistics.pcc) : ""});
  }
  return text + format_truncation_note(tensors.size());
}

}  // namespace

std::string render_markdown(const Report& report) {
  std::vector<std::string> lines = format_headline(report);
  std::string text = fmt::format("## {}: {}\n\n", get_enum_name(report.verdict), escape_markdown(lines.front()));
  lines.erase(lines.begin());
  if (std::string evidence = format_rounding_evidence(report); !evidence.empty()) lines.push_back(std::move(evidence));
  text += fmt::format("- {}\n",
                      format_model_paths(report, [](std::string_view path) { return format_markdown_code(path); }));
  text += render_markdown_list(lines) + render_markdown_section("Gate failed", report.gate_failures) +
          render_markdown_findings(report);
  text += render_markdown_section("Not checked", report.unchecked);
  text += render_markdown_section("Unused accept list entries", report.stale_acceptances);
  text += render_markdown_section("Notes", report.notes);
  text +=
      render_markdown_comparisons(report.command == Command::compare ? "Tensors" : "Outputs", report, report.outputs);
  text += render_markdown_comparisons("Selected tensors", report, report.tensors);
  for (const auto& [label, inputs] : format_input_summaries(report))
    text += '\n' + escape_markdown(label + inputs) + '\n';
  return text + '\n' + escape_markdown(format_coverage_summary(report)) + '\n';
}

std::string render_junit(const Report& report) {
  using Result = JunitTestCase::Result;
  constexpr Result kResults[] = {Result::passed, Result::failure, Result::error};
  std::vector<std::string> reasons = report.gate_failures;
  reasons.insert(reasons.end(), report.unchecked.begin(), report.unchecked.end());
  std::vector<JunitTestCase> cases = {
      {.name = format_model_paths(report, [](std::string_view path) { return std::string(path); }),
       .result = kResults[static_cast<size_t>(get_pass_status(report))],
       .type = std::string(get_enum_name(report.verdict)),
       .message = format_headline(report).front(),
       .detail = join_strings(reasons, "\n"),
       .output = render_text(report)}};
  for (const Finding& finding : report.findings) {
    cases.push_back({.name = fmt::format("{} {}", finding.op_type, format_quoted_names(finding.place.nodes)),
                     .result = finding.accepted ? Result::skipped : Result::failure,
                     .type = std::string(get_enum_name(finding.cause)),
                     .message = finding.accepted.value_or(finding.summary),
                     .detail = format_finding_title(finding, ", ") + '\n' +
                               join_strings(format_finding_explanation(report, finding), "\n")});
  }
  return render_junit_document(fmt::format("tensorblame {}", get_enum_name(report.command)), cases);
}

}  // namespace tensorblame
