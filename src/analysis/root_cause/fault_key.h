#pragma once

#include <compare>
#include <cstdint>
#include <initializer_list>
#include <string>
#include <string_view>

#include "tensorblame/diagnostic.h"

// Keys for grouping faults. The keys are only compared, and never displayed.
namespace tensorblame {

// Number of significant digits in which the numeric fields of two faults must agree: those of a float32.
inline constexpr int kFaultKeyDigitCount = 6;

// Equal for all mismatches that one fault causes in different consumers.
struct SiteKey {
  enum class Kind : uint8_t {
    faulty_node,   // `name` is the first node of the finding
    chain_source,  // `name` is the producer, or the graph input, at the start of a def-use chain
    missing_node,  // `name` is a reference node
  };
  Kind kind = Kind::faulty_node;
  std::string name;

  auto operator<=>(const SiteKey&) const = default;
};

// Returns a key that is equal for equal `code` and `values`. Floating-point values are rounded to `significant_digits`.
// A nested diagnostic contributes its code and all of its fields.
std::string make_kind_key(std::string_view code, std::initializer_list<DiagnosticField::Value> values,
                          int significant_digits = kFaultKeyDigitCount);

}  // namespace tensorblame
