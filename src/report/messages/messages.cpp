#include "report/messages/messages.h"

#include <fmt/format.h>

#include <algorithm>
#include <set>
#include <stdexcept>

#include "report/text.h"
#include "support/fail.h"
#include "support/number_format.h"

namespace tensorblame {
namespace {

// Formats the value of one placeholder; see MessageTemplate.
struct FieldFormatter {
  std::string_view format;

  std::string operator()(int64_t value) const {
    if (format.starts_with('#')) return format_count(value, format.substr(1));
    return format == "," ? format_integer(value) : std::to_string(value);
  }
  std::string operator()(double value) const {
    if (format == "%") return format_percent(value);
    return fmt::format(fmt::runtime(fmt::format("{{:{}}}", format.empty() ? ".3g" : format)), value);
  }
  std::string operator()(const std::string& value) const { return value; }
  template <class Number>
  std::string operator()(const std::vector<Number>& values) const {
    std::vector<std::string> elements(values.size());
    std::ranges::transform(values, elements.begin(), *this);
    return '[' + join_strings(elements, ", ") + ']';
  }
  std::string operator()(const std::vector<std::string>& values) const {
    if (format == "quoted") return format_quoted_names(values);
    return format == "first" ? format_truncated_list(values) : join_strings(values, ", ");
  }
  std::string operator()(const Diagnostics& values) const {
    if (format == "+") return (values.empty() ? "" : " ") + render_message(values);
    return render_message(values, format.empty() ? " " : format);
  }
};

std::vector<MessageTemplate> collect_message_templates() {
  std::vector<MessageTemplate> templates;
  for (const auto table : {get_core_messages(), get_precision_messages(), get_activation_matching_messages(),
                           get_root_cause_messages(), get_constant_messages(), get_runtime_verification_messages(),
                           get_input_search_messages(), get_pipeline_messages(), get_operator_test_messages(),
                           get_mixed_precision_messages(), get_triage_messages(), get_validation_messages()}) {
    templates.insert(templates.end(), table.begin(), table.end());
  }
  return templates;
}

}  // namespace

std::span<const MessageTemplate> get_message_templates() {
  static const std::vector<MessageTemplate> templates = collect_message_templates();
  return templates;
}

std::string render_message(const Diagnostic& diagnostic) {
  const std::span<const MessageTemplate> templates = get_message_templates();
  const auto message = std::ranges::find(templates, diagnostic.code, &MessageTemplate::code);
  if (message == templates.end()) fail<std::logic_error>("diagnostic {} has no message template", diagnostic.code);

  std::string text;
  std::string_view remainder = message->text;
  for (size_t start = remainder.find('{'); start != std::string_view::npos; start = remainder.find('{')) {
    const size_t end = remainder.find('}', start);
    const std::string_view placeholder = remainder.substr(start + 1, end - start - 1);
    const size_t colon = placeholder.find(':');
    const FieldFormatter formatter{colon == std::string_view::npos ? "" : placeholder.substr(colon + 1)};
    text += remainder.substr(0, start);
    text += std::visit(formatter, get_field(diagnostic, placeholder.substr(0, colon)));
    remainder.remove_prefix(end + 1);
  }
  return text += remainder;
}

std::string render_message(std::span<const Diagnostic> diagnostics, std::string_view separator) {
  std::vector<std::string> parts;
  for (const Diagnostic& diagnostic : diagnostics) parts.push_back(render_message(diagnostic));
  return join_strings(parts, separator);
}

std::vector<std::string> render_unique_messages(Diagnostics& diagnostics) {
  std::vector<std::string> messages;
  std::set<std::string> unique_messages;
  std::erase_if(diagnostics, [&](const Diagnostic& diagnostic) {
    const auto [message, is_new] = unique_messages.insert(render_message(diagnostic));
    if (is_new) messages.push_back(*message);
    return !is_new;
  });
  return messages;
}

void render_messages(Finding& finding) {
  finding.summary = render_message(finding.diagnostics.summary);
  finding.evidence = render_message(finding.diagnostics.evidence);
}

void render_messages(Report& report) {
  for (Finding& finding : report.findings) render_messages(finding);
  report.notes = render_unique_messages(report.diagnostics.notes);
  report.unchecked = render_unique_messages(report.diagnostics.unchecked);
  report.gate_failures = render_unique_messages(report.diagnostics.gate_failures);
  report.stale_acceptances = render_unique_messages(report.diagnostics.stale_acceptances);
}

}  // namespace tensorblame
