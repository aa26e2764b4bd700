#pragma once

#include <cstdint>
#include <string>
#include <variant>
#include <vector>

namespace tensorblame {

struct DiagnosticField;

// One statement of a report, as data. The code and the field names are stable; the rendered text is not.
// docs/diagnostics.md lists the codes and their fields.
struct Diagnostic {
  std::string code;  // "attribute_mismatch"
  std::vector<DiagnosticField> fields;

  bool operator==(const Diagnostic&) const;
};

using Diagnostics = std::vector<Diagnostic>;

struct DiagnosticField {
  using Value = std::variant<int64_t, double, std::string, std::vector<int64_t>, std::vector<double>,
                             std::vector<std::string>, Diagnostics>;

  std::string name;
  Value value;

  bool operator==(const DiagnosticField&) const = default;
};

inline bool Diagnostic::operator==(const Diagnostic& other) const {
  return code == other.code && fields == other.fields;
}

}  // namespace tensorblame
