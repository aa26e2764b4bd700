#include "report/output_format.h"

#include <variant>

#include "report/html.h"
#include "report/ops_renderers.h"
#include "report/repair_renderers.h"
#include "report/report_markup.h"
#include "report/suite_renderers.h"
#include "report/terminal.h"
#include "serialization/enum_names.h"
#include "serialization/result_json.h"
#include "support/fail.h"

namespace tensorblame {
namespace {

[[noreturn]] void reject_output_format(std::string_view command, OutputFormat output_format) {
  fail("a {} report does not support {} output; use --html or --markdown", command, get_enum_name(output_format));
}

std::string render_in_format(const Report& report, OutputFormat output_format, const RenderOptions& options) {
  if (output_format == OutputFormat::text) return render_text(report, options.style);
  if (output_format == OutputFormat::html) return render_html(report);
  if (output_format == OutputFormat::markdown) return render_markdown(report);
  // `compare` has no model, so its tensors pass or fail only by the user's gate, and the command has no JUnit output.
  if (output_format == OutputFormat::junit && report.command != Command::compare) return render_junit(report);
  reject_output_format(get_enum_name(report.command), output_format);
}

std::string render_in_format(const OpsReport& report, OutputFormat output_format, const RenderOptions& options) {
  if (output_format == OutputFormat::text) return render_text(report, options.style);
  if (output_format == OutputFormat::html) return render_html(report);
  if (output_format == OutputFormat::markdown) return render_markdown(report);
  return output_format == OutputFormat::junit ? render_junit(report) : render_csv(report);
}

std::string render_in_format(const SuiteReport& report, OutputFormat output_format, const RenderOptions& options) {
  if (output_format == OutputFormat::text) return render_text(report, options.style, options.show_all);
  if (output_format == OutputFormat::html) return render_html(report);
  if (output_format == OutputFormat::markdown) return render_markdown(report);
  return output_format == OutputFormat::junit ? render_junit(report, options.only_regressions) : render_csv(report);
}

// Renders a `result` whose HTML and Markdown outputs embed the terminal text verbatim.
template <class Result>
std::string render_preformatted(std::string_view command, const Result& result, OutputFormat output_format,
                                const RenderOptions& options) {
  if (output_format == OutputFormat::text) return render_text(result, options.style);
  const std::string text = render_text(result, TerminalStyle());
  if (output_format == OutputFormat::html) return render_text_as_html(command, text);
  if (output_format != OutputFormat::markdown) reject_output_format(command, output_format);
  std::string fence = "```";
  while (text.find(fence) != std::string::npos) fence += fence;
  return fmt::format("{0}\n{1}{0}\n", fence, text);
}

std::string render_in_format(const FixReport& report, OutputFormat output_format, const RenderOptions& options) {
  return render_preformatted("fix", report, output_format, options);
}

std::string render_in_format(const RewriteReport& report, OutputFormat output_format, const RenderOptions& options) {
  return render_preformatted("rewrite", report, output_format, options);
}

std::string render_in_format(const Inspection& inspection, OutputFormat output_format, const RenderOptions& options) {
  return render_preformatted("inspect", inspection, output_format, options);
}

std::string render_in_format(const std::vector<SupportedOperator>& operators, OutputFormat output_format,
                             const RenderOptions& options) {
  return render_preformatted("inspect", operators, output_format, options);
}

}  // namespace

std::string render_stored_report(std::string_view json, OutputFormat output_format, const RenderOptions& options) {
  if (output_format == OutputFormat::json) {
    validate_report_header(json);
    return std::string(json);
  }
  return std::visit([&](const auto& report) { return render_in_format(report, output_format, options); },
                    parse_stored_report(json));
}

}  // namespace tensorblame
