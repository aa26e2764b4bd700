#include <fmt/core.h>

#include <map>

#include "report/junit.h"
#include "report/markup.h"
#include "report/ops_renderers.h"
#include "serialization/derived_values.h"
#include "serialization/enum_names.h"

namespace tensorblame {
namespace {

template <class Number>
std::string format_optional_number(const std::optional<Number>& number, std::string_view default_text = "") {
  return number ? fmt::format("{}", *number) : std::string(default_text);
}

std::string render_ops_summary_markdown(const OpsReport& report) {
  const std::map<std::string_view, std::string> completion_icons = {{"all", "✅"}, {"some", "🚧"}, {"none", "✘"}};
  std::string text = "# High Level Operations Status\n";
  text += format_markdown_row(TableRow{"", "Operations", "Input Variations", "Converted", "Removed", "Fallback",
                                       "Completed", "Score", "Verdict"});
  text += format_markdown_delimiter_row("rlrrrrlrl");
  int index = 0;
  for (const OperatorSummary& group : report.operators) {
    text += format_markdown_row(
        TableRow{std::to_string(index++), escape_markdown(group.op_type), std::to_string(group.signatures.size()),
                 std::to_string(group.converted_count), std::to_string(group.removed_count),
                 std::to_string(group.fallback_count), completion_icons.at(get_completion_label(group)),
                 fmt::format("{:.2g}", group.score), std::string(get_enum_name(group.verdict))});
  }
  return text + "***\n";
}

std::string render_variations_markdown(const OperatorSummary& group) {
  std::string text = fmt::format("### {}\n", escape_markdown(group.op_type));
  const std::string title = group.op_type.starts_with("aten.") ? "ATen Input Variations" : "Input Variations";
  text += format_markdown_row(TableRow{"", title, "Status", "Isolated", "PCC", "Host", "Count", "Error", "Verdict"});
  text += format_markdown_delimiter_row("rlllrrrrl");
  int index = 0;
  for (const OperatorSignature& variation : group.signatures) {
    TableRow arguments;
    for (const std::string& argument : variation.arguments) arguments.push_back(escape_markdown(argument));
    const AccuracyResult& accuracy = variation.accuracy;
    text += format_markdown_row(TableRow{
        std::to_string(index++), join_strings(arguments, ",<br>"),
        std::string(get_enum_name(variation.compilation_status)), std::string(get_enum_name(variation.isolated_status)),
        format_pcc(accuracy.pcc), format_optional_number(variation.host_copy_count, "N/A"),
        std::to_string(variation.node_count), accuracy.error ? format_percent(*accuracy.error) : "N/A",
        std::string(get_enum_name(accuracy.verdict))});
  }
  return text;
}

}  // namespace

std::string format_pcc(const std::optional<double>& pcc) { return pcc ? fmt::format("{:.6g}", *pcc) : "N/A"; }

std::string render_markdown(const OpsReport& report) {
  std::string text = render_ops_summary_markdown(report);
  for (const OperatorSummary& group : report.operators) text += render_variations_markdown(group);
  // The table parser reads the default dtype from the first sentence and ignores the remaining text.
  text +=
      fmt::format("***\nUnmarked tensors are {}. From {}, {}, on {}. The verdict is {}.\n", report.dtype,
                  format_markdown_code(report.source.path),
                  report.source.runtime.empty() ? "simulated" : "run by " + format_markdown_code(report.source.runtime),
                  report.random_inputs ? fmt::format("random operands with seed {}", report.seed) : "real activations",
                  get_enum_name(report.verdict));
  std::string notes_text;
  for (const auto* lines : {&report.unchecked, &report.notes}) {
    for (const std::string& line : *lines) notes_text += fmt::format("- Note: {}\n", escape_markdown(line));
  }
  for (const OperatorSummary& group : report.operators) {
    for (size_t index = 0; index < group.signatures.size(); ++index) {
      const AccuracyResult& accuracy = group.signatures[index].accuracy;
      if (accuracy.detail.empty()) continue;
      notes_text += fmt::format("- {}, row {}, {}: {}\n", format_markdown_code(group.op_type), index,
                                get_enum_name(accuracy.verdict), escape_markdown(accuracy.detail));
    }
  }
  return notes_text.empty() ? text : text + '\n' + notes_text;
}

std::string render_junit(const OpsReport& report) {
  using Result = JunitTestCase::Result;
  std::vector<JunitTestCase> cases;
  for (const OperatorSummary& group : report.operators) {
    for (const OperatorSignature& variation : group.signatures) {
      const AccuracyResult& accuracy = variation.accuracy;
      const Result failure_result = accuracy.verdict == Verdict::inconclusive ? Result::error : Result::failure;
      cases.push_back({.name = fmt::format("{}({})", group.op_type, format_short_signature(variation)),
                       .result = accuracy.verdict <= Verdict::rounding ? Result::passed : failure_result,
                       .type = std::string(get_enum_name(accuracy.verdict)),
                       .message = accuracy.detail.substr(0, accuracy.detail.find('\n')),
                       .detail = accuracy.detail});
    }
  }
  if (!report.unchecked.empty()) {
    cases.push_back({"no skipped checks", Result::error, "inconclusive", report.unchecked.front(),
                     join_strings(report.unchecked, "\n")});
  }
  return render_junit_document("tensorblame ops", cases);
}

std::string render_csv(const OpsReport& report) {
  std::string text = format_csv_row(TableRow{"operator", "signature", "count", "status", "isolated", "pcc",
                                             "host_copies", "error", "max_abs_diff", "verdict", "detail", "node"});
  for (const OperatorSummary& group : report.operators) {
    for (const OperatorSignature& variation : group.signatures) {
      const AccuracyResult& accuracy = variation.accuracy;
      text += format_csv_row(
          TableRow{group.op_type, format_signature(variation), std::to_string(variation.node_count),
                   std::string(get_enum_name(variation.compilation_status)),
                   std::string(get_enum_name(variation.isolated_status)), format_optional_number(accuracy.pcc),
                   format_optional_number(variation.host_copy_count), format_optional_number(accuracy.error),
                   format_optional_number(accuracy.max_abs_diff), std::string(get_enum_name(accuracy.verdict)),
                   accuracy.detail, join_strings(variation.location.nodes, " ")});
    }
  }
  return text;
}

}  // namespace tensorblame
