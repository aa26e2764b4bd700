#include "analysis/root_cause/fault_key.h"

#include <fmt/format.h>

#include <variant>
#include <vector>

namespace tensorblame {
namespace {

// Serialises field values. An integer and a floating-point value with the same digits have the same encoding.
struct KeyEncoder {
  int significant_digits;

  std::string operator()(int64_t value) const { return fmt::format("{},", value); }
  std::string operator()(double value) const { return fmt::format("{:.{}g},", value, significant_digits); }
  std::string operator()(std::string_view value) const { return fmt::format("{}:{}", value.size(), value); }
  std::string operator()(const DiagnosticField& field) const { return std::visit(*this, field.value); }
  std::string operator()(const Diagnostic& diagnostic) const {
    return (*this)(diagnostic.code) + (*this)(diagnostic.fields);
  }
  template <class Element>
  std::string operator()(const std::vector<Element>& elements) const {
    std::string key = "[";
    for (const Element& element : elements) key += (*this)(element);
    return key + ']';
  }
};

}  // namespace

std::string make_kind_key(std::string_view code, std::initializer_list<DiagnosticField::Value> values,
                          int significant_digits) {
  const KeyEncoder encoder{significant_digits};
  std::string key = encoder(code);
  for (const DiagnosticField::Value& value : values) key += std::visit(encoder, value);
  return key;
}

}  // namespace tensorblame
