#pragma once

#include <span>
#include <stdexcept>
#include <string>
#include <string_view>

#include "support/diagnostic_spec.h"

namespace tensorblame {

// The text of one diagnostic code. A placeholder is `{field}` or `{field:format}`:
//
//   field type    no format             other formats
//   Integer       1204                  "," gives 1,204; "#node" gives 1,204 nodes
//   Number        three digits          "%" gives a percentage; any other is one of fmt's, such as ".5g"
//   Text          verbatim
//   Integers      [1, 3, 224]
//   Numbers       [0.5, 2]              one of fmt's, for each element
//   Texts         a, b, c               "first" gives a, b, c and 5 more; "quoted" also quotes each
//   Diagnostics   joined by a space     "+" also puts a space before the first; any other is the separator
struct MessageTemplate {
  // In a constant expression, a placeholder that names no field of `spec` is a compile error.
  template <class... Fields>
  constexpr MessageTemplate(const DiagnosticSpec<Fields...>& spec, std::string_view message)
      : code(spec.code), fields(spec.fields), text(message) {
    for (size_t start = text.find('{'); start != std::string_view::npos; start = text.find('{', start + 1)) {
      const std::string_view name = text.substr(start + 1, text.find_first_of(":}", start) - start - 1);
      bool is_declared = false;
      for (const FieldSpec& field : fields) is_declared |= field.name == name;
      if (!is_declared) throw std::logic_error("a placeholder names no field of the diagnostic");
    }
  }

  std::string_view code;
  std::span<const FieldSpec> fields;
  std::string_view text;
};

// One table for each area of the analysis.
std::span<const MessageTemplate> get_core_messages();
std::span<const MessageTemplate> get_precision_messages();
std::span<const MessageTemplate> get_activation_matching_messages();
std::span<const MessageTemplate> get_root_cause_messages();
std::span<const MessageTemplate> get_constant_messages();
std::span<const MessageTemplate> get_input_search_messages();
std::span<const MessageTemplate> get_runtime_verification_messages();
std::span<const MessageTemplate> get_pipeline_messages();
std::span<const MessageTemplate> get_operator_test_messages();
std::span<const MessageTemplate> get_mixed_precision_messages();
std::span<const MessageTemplate> get_triage_messages();
std::span<const MessageTemplate> get_validation_messages();

}  // namespace tensorblame
