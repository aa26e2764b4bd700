#pragma once

#include <array>
#include <string_view>
#include <type_traits>
#include <utility>

#include "tensorblame/diagnostic.h"

namespace tensorblame {

// The field types, in the order of the alternatives of `DiagnosticField::Value`.
enum class FieldType : uint8_t { integer, number, text, integers, numbers, texts, diagnostics };

namespace diagnostics {
using Integer = int64_t;
using Number = double;
using Text = std::string_view;
using Integers = std::vector<int64_t>;
using Numbers = std::vector<double>;
using Texts = std::vector<std::string>;

template <class T>
constexpr FieldType get_field_type() {
  constexpr bool kMatches[] = {std::is_same_v<T, Integer>,    std::is_same_v<T, Number>,  std::is_same_v<T, Text>,
                               std::is_same_v<T, Integers>,   std::is_same_v<T, Numbers>, std::is_same_v<T, Texts>,
                               std::is_same_v<T, Diagnostics>};
  uint8_t index = 0;
  while (!kMatches[index]) ++index;
  return static_cast<FieldType>(index);
}

// One overload for each field type. They are out of line, so that a call site instantiates no code of std::variant.
void add_field(Diagnostic& diagnostic, std::string_view name, Integer value);
void add_field(Diagnostic& diagnostic, std::string_view name, Number value);
void add_field(Diagnostic& diagnostic, std::string_view name, Text value);
void add_field(Diagnostic& diagnostic, std::string_view name, const Integers& value);
void add_field(Diagnostic& diagnostic, std::string_view name, const Numbers& value);
void add_field(Diagnostic& diagnostic, std::string_view name, const Texts& value);
void add_field(Diagnostic& diagnostic, std::string_view name, const Diagnostics& value);
}  // namespace diagnostics

struct FieldSpec {
  std::string_view name;
  FieldType type;
};

// Declares a diagnostic code with the names and types of its fields, and constructs diagnostics with that code:
//
//   inline constexpr DiagnosticSpec<Text, Integer> kMissingInput{"missing_input", "node", "input_index"};
//   notes.push_back(kMissingInput(node.name, 2));
//
// src/report/messages has the text for each code.
template <class... Fields>
struct DiagnosticSpec {
  constexpr explicit DiagnosticSpec(std::string_view name, std::conditional_t<true, const char*, Fields>... field_names)
      : code(name), fields{FieldSpec{field_names, diagnostics::get_field_type<Fields>()}...} {}

  Diagnostic operator()(const Fields&... values) const {
    Diagnostic diagnostic{std::string(code)};
    [[maybe_unused]] size_t index = 0;
    (diagnostics::add_field(diagnostic, fields[index++].name, values), ...);
    return diagnostic;
  }

  bool matches(const Diagnostic& diagnostic) const { return diagnostic.code == code; }

  std::string_view code;
  std::array<FieldSpec, sizeof...(Fields)> fields;
};

// Throws std::logic_error if `diagnostic` has no field `name`.
const DiagnosticField::Value& get_field(const Diagnostic& diagnostic, std::string_view name);

}  // namespace tensorblame
