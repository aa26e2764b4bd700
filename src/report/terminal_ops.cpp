#include <fmt/core.h>

#include <algorithm>
#include <functional>

#include "report/ops_renderers.h"
#include "report/terminal.h"
#include "serialization/enum_names.h"

namespace tensorblame {
namespace {

using VariationPredicate = std::function<bool(const OperatorSignature&)>;

VariationPredicate make_verdict_predicate(Verdict verdict) {
  return [verdict](const OperatorSignature& variation) { return variation.accuracy.verdict == verdict; };
}

bool is_passing_variation(const OperatorSignature& variation) {
  return variation.accuracy.verdict <= Verdict::rounding;
}

int64_t count_variations_if(const OpsReport& report, const VariationPredicate& predicate) {
  int64_t count = 0;
  for (const OperatorSummary& group : report.operators) count += std::ranges::count_if(group.signatures, predicate);
  return count;
}

std::string render_operator_headline(const OpsReport& report, const TerminalStyle& style) {
  const std::string_view verdict = get_enum_name(report.verdict);
  const std::string prefix = fmt::format("{}{}", verdict, kIndent);
  const std::vector<std::string> lines = format_headline(report);
  return apply_colour(wrap_text(prefix, lines[0], style.width), verdict, get_verdict_colour(report.verdict), style) +
         wrap_text(std::string(prefix.size(), ' '), lines[1], style.width);
}

// Renders, for each operator, the variation with `verdict` that has the largest error.
std::string render_operator_failures(const OpsReport& report, Verdict verdict, const TerminalStyle& style) {
  constexpr int64_t kMaxOperatorCount = 20;
  constexpr size_t kMaxDetailLength = 400;
  std::string text;
  int64_t operator_count = 0;
  for (const OperatorSummary& group : report.operators) {
    const int64_t count = std::ranges::count_if(group.signatures, make_verdict_predicate(verdict));
    if (count == 0 || ++operator_count > kMaxOperatorCount) continue;
    const OperatorSignature& worst =
        *std::ranges::max_element(group.signatures, {}, [&](const OperatorSignature& variation) {
          return std::pair(variation.accuracy.verdict == verdict, variation.accuracy.error.value_or(0));
        });
    std::string title = fmt::format("{}{}{} of {}", group.op_type, kIndent, format_integer(count),
                                    format_count(std::ssize(group.signatures), "variation"));
    if (!worst.location.nodes.empty()) title += fmt::format(", such as {}", format_quoted_names(worst.location.nodes));
    title = wrap_text(fmt::format("{}{}", get_enum_name(verdict), kIndent), title, style.width);
    text += '\n' + apply_colour(title, std::string_view(title).substr(0, title.size() - 1), kBold, style);
    text += wrap_text(kIndent, format_short_signature(worst), style.width);
    std::string detail = worst.accuracy.detail.substr(0, std::min(worst.accuracy.detail.find('\n'), kMaxDetailLength));
    if (detail.size() < worst.accuracy.detail.size()) detail += " ...";
    if (worst.accuracy.pcc) detail += fmt::format(" PCC is {}.", format_pcc(worst.accuracy.pcc));
    text += wrap_text(kIndent, detail, style.width);
  }
  if (operator_count > kMaxOperatorCount)
    text += fmt::format("\n... and {}\n", format_count(operator_count - kMaxOperatorCount, "more operator"));
  return text;
}

std::string format_optional_error(const std::optional<double>& error) { return error ? format_percent(*error) : "N/A"; }

std::string render_operator_table(const OpsReport& report, const TerminalStyle& style) {
  const bool has_status = count_variations_if(report, [](const OperatorSignature& variation) {
                            return variation.compilation_status != CompilationStatus::unknown;
                          }) > 0;
  std::vector<TableRow> rows = {{"operator", "variations", "pass", "max error", "min PCC", "verdict"}};
  if (has_status) rows[0].insert(rows[0].begin() + 2, {"converted", "removed", "fallback", "score"});
  for (const OperatorSummary& group : report.operators) {
    std::optional<double> error;
    std::optional<double> pcc;
    for (const OperatorSignature& variation : group.signatures) {
      error = std::max(error, variation.accuracy.error);
      if (variation.accuracy.pcc) pcc = std::min(pcc.value_or(1), *variation.accuracy.pcc);
    }
    TableRow& row = rows.emplace_back(
        TableRow{group.op_type, format_integer(std::ssize(group.signatures)),
                 format_integer(std::ranges::count_if(group.signatures, is_passing_variation)),
                 format_optional_error(error), format_pcc(pcc), std::string(get_enum_name(group.verdict))});
    if (!has_status) continue;
    row.insert(row.begin() + 2, {format_integer(group.converted_count), format_integer(group.removed_count),
                                 format_integer(group.fallback_count), fmt::format("{:.2f}", group.score)});
  }
  return format_heading("Operators", style) + format_table(rows, has_status ? "lrrrrrrrrl" : "lrrrrl");
}

std::string render_variation_table(const OpsReport& report, const TerminalStyle& style) {
  std::vector<TableRow> rows = {{"operator", "count", "error", "verdict", "arguments"}};
  for (const OperatorSummary& group : report.operators) {
    for (const OperatorSignature& variation : group.signatures) {
      rows.push_back({&variation == group.signatures.data() ? group.op_type : "", format_integer(variation.node_count),
                      format_optional_error(variation.accuracy.error),
                      std::string(get_enum_name(variation.accuracy.verdict)), format_short_signature(variation)});
    }
  }
  return format_heading("Variations", style) + format_table(rows, "lrrll");
}

// Returns the notes of `report`, plus the detail text of at most one passing variation per operator.
TableRow collect_ops_notes(const OpsReport& report) {
  TableRow notes = report.notes;
  for (const OperatorSummary& group : report.operators) {
    const auto variation_with_detail = std::ranges::find_if(group.signatures, [](const OperatorSignature& variation) {
      return is_passing_variation(variation) && !variation.accuracy.detail.empty();
    });
    if (variation_with_detail != group.signatures.end())
      notes.push_back(fmt::format("{}: {}", group.op_type, variation_with_detail->accuracy.detail));
  }
  return notes;
}

}  // namespace

std::string format_short_signature(const OperatorSignature& variation) {
  TableRow parts;
  for (const std::string& argument : variation.arguments) {
    const size_t equals_offset = argument.find(" = ");
    if (equals_offset == std::string::npos)
      return join_strings(variation.arguments, ", ");  // a stored report may contain arbitrary text
    const size_t name_offset = argument.rfind(' ', equals_offset - 1) + 1;
    const size_t bracket_offset = argument.find('<');
    const std::string value = argument.substr(equals_offset + 3);
    std::string part = argument.substr(name_offset, equals_offset - name_offset);
    if (bracket_offset < name_offset && value.starts_with('?')) {
      part += ' ' + argument.substr(bracket_offset + 1, name_offset - bracket_offset - 3) + value.substr(1);
    } else {
      part +=
          '=' + (value == "?" && bracket_offset >= name_offset && argument.starts_with("Optional") ? "None" : value);
    }
    parts.push_back(std::move(part));
  }
  return join_strings(parts, ", ");
}

std::vector<std::string> format_headline(const OpsReport& report) {
  TableRow counts = {fmt::format("{} pass", format_integer(count_variations_if(report, is_passing_variation)))};
  const std::pair<VariationPredicate, std::string_view> failure_categories[] = {
      {make_verdict_predicate(Verdict::defect), "incorrect"},
      {make_verdict_predicate(Verdict::precision), "imprecise"},
      {make_verdict_predicate(Verdict::inconclusive), "not checked"},
  };
  for (const auto& [predicate, label] : failure_categories) {
    if (const int64_t count = count_variations_if(report, predicate))
      counts.push_back(fmt::format("{} {}", format_integer(count), label));
  }
  std::string counts_line =
      fmt::format("{}, {}: {}", format_count(std::ssize(report.operators), "operator"),
                  format_count(count_variations_if(report, [](const OperatorSignature&) { return true; }), "variation"),
                  join_strings(counts, ", "));
  const auto is_fallback = [](const OperatorSignature& variation) {
    return variation.isolated_status == IsolatedRunStatus::fallback;
  };
  if (const int64_t count = count_variations_if(report, is_fallback)) {
    counts_line += fmt::format("; {} ran as a fallback", format_integer(count));
  }
  const std::string configuration_line = fmt::format(
      "{}; {}, {}", report.source.runtime.empty() ? "simulated, with no runtime" : report.source.runtime, report.dtype,
      report.random_inputs ? fmt::format("random operands (seed {})", report.seed) : "real activations");
  return {counts_line, configuration_line};
}

std::string render_text(const OpsReport& report, const TerminalStyle& style) {
  std::string text = render_operator_headline(report, style);
  for (const Verdict verdict : {Verdict::defect, Verdict::precision, Verdict::inconclusive}) {
    text += render_operator_failures(report, verdict, style);
  }
  text += report.source.runtime.empty() ? render_variation_table(report, style) : render_operator_table(report, style);
  text += render_bullet_list("Not checked", report.unchecked, kYellow, style) +
          render_bullet_list("Notes", collect_ops_notes(report), kBold, style);
  const bool has_failure = count_variations_if(report, [](const OperatorSignature& variation) {
                             return variation.failure_number.has_value();
                           }) > 0;
  const std::string hint = fmt::format("Every variation: --markdown FILE, --csv FILE or --json FILE{}",
                                       has_failure ? "   A test for each failure: --repro DIR" : "");
  return text + '\n' + apply_colour(hint + '\n', hint, kDim, style);
}

}  // namespace tensorblame
