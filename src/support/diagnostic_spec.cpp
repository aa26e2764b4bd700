#include "support/diagnostic_spec.h"

#include <algorithm>
#include <stdexcept>

#include "support/fail.h"

namespace tensorblame {
namespace diagnostics {

void add_field(Diagnostic& diagnostic, std::string_view name, Integer value) {
  diagnostic.fields.push_back({std::string(name), value});
}
void add_field(Diagnostic& diagnostic, std::string_view name, Number value) {
  diagnostic.fields.push_back({std::string(name), value});
}
void add_field(Diagnostic& diagnostic, std::string_view name, Text value) {
  diagnostic.fields.push_back({std::string(name), std::string(value)});
}
void add_field(Diagnostic& diagnostic, std::string_view name, const Integers& value) {
  diagnostic.fields.push_back({std::string(name), value});
}
void add_field(Diagnostic& diagnostic, std::string_view name, const Numbers& value) {
  diagnostic.fields.push_back({std::string(name), value});
}
void add_field(Diagnostic& diagnostic, std::string_view name, const Texts& value) {
  diagnostic.fields.push_back({std::string(name), value});
}
void add_field(Diagnostic& diagnostic, std::string_view name, const Diagnostics& value) {
  diagnostic.fields.push_back({std::string(name), value});
}

}  // namespace diagnostics

const DiagnosticField::Value& get_field(const Diagnostic& diagnostic, std::string_view name) {
  const auto field = std::ranges::find(diagnostic.fields, name, &DiagnosticField::name);
  if (field == diagnostic.fields.end()) fail<std::logic_error>("diagnostic {} has no field {}", diagnostic.code, name);
  return field->value;
}

}  // namespace tensorblame
