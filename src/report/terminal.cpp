#include "report/terminal.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <set>

#include "report/summary_text.h"
#include "report/text.h"
#include "serialization/enum_names.h"
#include "tensor/shape.h"

namespace tensorblame {
namespace {

// Display limits for the terminal. The JSON report is not truncated.
constexpr size_t kMaxTerminalFindingCount = 5;
constexpr size_t kMaxTerminalItemCount = 5;
constexpr double kMinDisplayedContribution = 0.01;

std::string render_headline(const Report& report, const TerminalStyle& style) {
  const std::string_view verdict = get_enum_name(report.verdict);
  std::string prefix = fmt::format("{}{}", verdict, kIndent);
  std::string text;
  for (const std::string& line : format_headline(report)) {
    text += wrap_text(prefix, line, style.width);
    prefix.assign(prefix.size(), ' ');
  }
  const std::string evidence = format_rounding_evidence(report);
  return apply_colour(text, verdict, get_verdict_colour(report.verdict), style) +
         (evidence.empty() ? "" : '\n' + wrap_text("", evidence, style.width));
}

std::string render_findings(const Report& report, const TerminalStyle& style) {
  const size_t displayed_count = std::min(report.findings.size(), kMaxTerminalFindingCount);
  size_t cause_width = 0;
  for (size_t index = 0; index < displayed_count; ++index) {
    cause_width = std::max(cause_width, get_enum_name(report.findings[index].cause).size());
  }
  std::string text;
  for (size_t index = 0; index < displayed_count; ++index) {
    const Finding& finding = report.findings[index];
    std::string label = fmt::format("{}. ", index + 1);
    if (report.command != Command::compare)
      label += fmt::format("{:{}}{}", get_enum_name(finding.cause), cause_width, kIndent);
    const std::string title = wrap_text(label, format_finding_title(finding, kIndent), style.width);
    text += '\n' + apply_colour(title, std::string_view(title).substr(0, title.size() - 1), kBold, style);
    for (const std::string& line : format_finding_explanation(report, finding))
      text += wrap_text(kIndent, line, style.width);
  }
  if (const auto omitted_count = static_cast<int64_t>(report.findings.size() - displayed_count); omitted_count > 0) {
    text += fmt::format("\n... and {}; --json FILE lists them all\n", format_count(omitted_count, "more finding"));
  }
  return text;
}

std::string render_error_contributions(const Report& report, const TerminalStyle& style) {
  std::vector<TableRow> rows;
  for (const ErrorShare& contribution : report.error_shares) {
    if (rows.size() < kMaxTerminalItemCount && contribution.share >= kMinDisplayedContribution)
      rows.push_back({format_percent(contribution.share), contribution.op_type});
  }
  return rows.empty() ? "" : format_heading("Rounding error by source", style) + format_table(rows, "rl");
}

std::string render_layer_contributions(const Report& report, const TerminalStyle& style) {
  std::vector<TableRow> rows;
  for (const LayerShare& contribution : report.layer_shares) {
    if (rows.size() < kMaxTerminalItemCount && contribution.share >= kMinDisplayedContribution) {
      rows.push_back({format_percent(contribution.share), format_percent(contribution.error), contribution.op_type,
                      format_quoted_names({&contribution.node, 1}),
                      contribution.weights.empty() ? "" : format_quoted_names({contribution.weights.data(), 1})});
    }
  }
  if (rows.empty()) return {};
  const bool has_weight = std::ranges::any_of(rows, [](const TableRow& row) { return !row.back().empty(); });
  rows.insert(rows.begin(), {"share", "isolated error", "operator", "node", has_weight ? "weight" : ""});
  return format_heading("Quantisation error by layer", style) + format_table(rows, "rrlll");
}

// Renders the node with the lowest headroom for each operator type. A two-model comparison lists only nodes with
// headroom up to `kMaxComparisonHeadroom`.
std::string render_headroom(const Report& report, const TerminalStyle& style) {
  constexpr double kMaxComparisonHeadroom = 4;
  constexpr double kMaxCheckHeadroom = 1e6;
  std::vector<TableRow> rows = {{"headroom", "max abs", "type", "operator", "node"}};
  std::set<std::string> seen_operators;
  for (const Headroom& entry : report.headroom) {
    if (rows.size() > kMaxTerminalItemCount ||
        entry.headroom > (report.command == Command::check ? kMaxCheckHeadroom : kMaxComparisonHeadroom))
      break;
    const std::string operator_label =
        entry.inner.empty() ? entry.op_type : fmt::format("{} ({})", entry.op_type, entry.inner);
    if (!seen_operators.insert(operator_label).second) continue;
    rows.push_back({entry.headroom < 1 ? "none" : fmt::format("{:.{}f}x", entry.headroom, entry.headroom < 10 ? 1 : 0),
                    fmt::format("{:.4g}", entry.largest), entry.dtype, operator_label,
                    format_quoted_names({&entry.node, 1})});
  }
  return rows.size() == 1 ? "" : format_heading("Closest to overflow", style) + format_table(rows, "rrlll");
}

TableRow format_histogram_row(std::string label, const Histogram& histogram) {
  TableRow row = {std::move(label)};
  for (const int64_t count : histogram.counts) row.push_back(count == 0 ? "." : format_integer(count));
  row.push_back(histogram.beyond == 0 ? "." : format_integer(histogram.beyond));
  return row;
}

std::string format_similarity(const std::optional<double>& value) {
  return value ? fmt::format("{:.6f}", *value) : "-";
}

std::string render_tensor_details(const Report& report, const TensorComparison& tensor, const TerminalStyle& style) {
  const Statistics& statistics = tensor.statistics;
  std::string title = fmt::format("\"{}\"", tensor.name);
  if (tensor.reference_name != tensor.name) title += fmt::format(" against \"{}\"", tensor.reference_name);
  title += fmt::format("{}{} {}", kIndent, statistics.actual_dtype, to_string(statistics.shape));
  if (statistics.expected_dtype != statistics.actual_dtype) {
    title += fmt::format(", {} {}", get_baseline_label(report), statistics.expected_dtype);
  }
  if (report.samples.size() > 1) title += fmt::format(", sample {}", tensor.sample + 1);
  std::string text = format_heading(escape_unprintable(title), style);
  if (statistics.equal == statistics.count && statistics.actual_nans == 0) return text + "   bitwise equal\n";

  const TableRow metric_rows[] = {
      {"error", "max abs", "max rel", "max ULPs", "SQNR", "PCC", "cosine"},
      {format_percent(statistics.relative_error), fmt::format("{:.3g}", statistics.max_abs_diff),
       fmt::format("{:.3g}", statistics.max_rel_diff), fmt::format("{:.3g}", statistics.max_ulps),
       fmt::format("{:.1f} dB", statistics.sqnr_db), format_similarity(statistics.pcc),
       format_similarity(statistics.cosine)}};
  static_assert(kHistogramEdges.size() == 10 && kHistogramEdges[1] == 1e-6 && kHistogramEdges.back() == 1e6);
  const TableRow histograms[] = {{"below", "1e-6", "1e-5", "1e-4", "1e-3", "0.01", "0.1", "1", "10", "1e6", "beyond"},
                                 format_histogram_row("abs diff", statistics.abs_diff_hist),
                                 format_histogram_row("rel diff", statistics.rel_diff_hist)};
  text += format_table(metric_rows, "lllllll") + format_table(histograms, "lrrrrrrrrrr");
  text +=
      wrap_text(kIndent,
                fmt::format("{} of {} match at rtol {:g}, atol {:g}; worst element at {}: got {:.6g}, expected {:.6g}",
                            format_integer(statistics.matching), format_integer(statistics.count),
                            statistics.tolerance.rtol, statistics.tolerance.atol, to_string(statistics.worst_index),
                            statistics.worst_actual, statistics.worst_expected),
                style.width);
  if (statistics.unequal_nonfinite > 0 || statistics.actual_nans > 0) {
    text += fmt::format("{}{} NaN and {} infinite; {} has {} and {}\n", kIndent, format_integer(statistics.actual_nans),
                        format_integer(statistics.actual_infinities), get_baseline_label(report),
                        format_integer(statistics.expected_nans), format_integer(statistics.expected_infinities));
  }
  if (tensor.scores) text += wrap_text(kIndent, format_score_agreement(*tensor.scores), style.width);
  return text;
}

// Renders, for `compare`, one row for each of the tensors with the largest errors, and full statistics for the first.
std::string render_compared_tensors(const Report& report, const TerminalStyle& style) {
  constexpr size_t kMaxRowCount = 10;
  if (report.command != Command::compare || report.verdict == Verdict::identical || report.outputs.empty()) return {};
  std::vector<const TensorComparison*> tensors;
  tensors.reserve(report.outputs.size());
  for (const TensorComparison& tensor : report.outputs) tensors.push_back(&tensor);
  std::ranges::stable_sort(tensors, std::greater<>(),
                           [](const TensorComparison* comparison) { return get_severity_key(*comparison); });
  std::vector<TableRow> rows = {{"tensor", "shape", "error", "max abs", "PCC", "matching"}};
  for (const TensorComparison* tensor : std::span(tensors).first(std::min(tensors.size(), kMaxRowCount))) {
    const Statistics& statistics = tensor->statistics;
    std::string name = tensor->name;
    if (tensor->reference_name != name) name += " against " + tensor->reference_name;
    if (report.samples.size() > 1) name += fmt::format(", sample {}", tensor->sample + 1);
    const double match_fraction =
        statistics.count == 0 ? 1 : static_cast<double>(statistics.matching) / static_cast<double>(statistics.count);
    rows.push_back({name, to_string(statistics.shape),
                    statistics.unequal_nonfinite > 0 ? "not finite" : format_percent(statistics.relative_error),
                    fmt::format("{:.3g}", statistics.max_abs_diff), format_similarity(statistics.pcc),
                    format_fraction(match_fraction)});
  }
  std::string text = tensors.size() > 1 ? '\n' + format_table(rows, "llrrrr") : "";
  if (tensors.size() > kMaxRowCount) {
    text += fmt::format("{}... and {} more; --json FILE lists them all\n", kIndent, tensors.size() - kMaxRowCount);
  }
  return text + render_tensor_details(report, *tensors.front(), style);
}

std::string render_footer(const Report& report, const TerminalStyle& style) {
  std::string text;
  for (const auto& [label, inputs] : format_input_summaries(report)) text += wrap_text(label, inputs, style.width);
  text += wrap_text("", format_coverage_summary(report), style.width);
  return '\n' + apply_colour(text, std::string_view(text).substr(0, text.size() - 1), kDim, style);
}

}  // namespace

std::string_view get_verdict_colour(Verdict verdict) {
  if (verdict == Verdict::identical || verdict == Verdict::rounding) return kGreen;
  return verdict == Verdict::inconclusive ? kYellow : kRed;
}

std::string render_bullet_list(std::string_view title, const std::vector<std::string>& items, std::string_view colour,
                               const TerminalStyle& style) {
  if (items.empty()) return {};
  std::string text = format_heading(title, style, colour);
  const size_t displayed_count = std::min(items.size(), kMaxTerminalItemCount);
  for (size_t index = 0; index < displayed_count; ++index) text += wrap_text(" - ", items[index], style.width);
  if (items.size() > displayed_count)
    text += fmt::format("{}... and {} more\n", kIndent, items.size() - displayed_count);
  return text;
}

std::string render_text(const Report& report, const TerminalStyle& style) {
  std::string text = render_headline(report, style) + render_findings(report, style);
  text += render_compared_tensors(report, style);
  text += render_bullet_list("Not checked", report.unchecked, kYellow, style);
  text += render_bullet_list("Unused accept list entries", report.stale_acceptances, kYellow, style);
  text += render_bullet_list("Notes", report.notes, kBold, style);
  text += render_error_contributions(report, style) + render_layer_contributions(report, style) +
          render_headroom(report, style);
  for (const TensorComparison& tensor : report.tensors) text += render_tensor_details(report, tensor, style);
  text += render_bullet_list("Gate failed", report.gate_failures, kRed, style);
  return text + render_footer(report, style);
}

}  // namespace tensorblame
