#pragma once

#include <optional>
#include <string_view>

#include "formats/aten/node.h"

// Encodes arguments as attributes that are readable in a finding. Numbers and lists of numbers are stored unchanged,
// and other values as strings: "None", "True", "input 2" for a tensor, "complex input 2" for a complex one, "number 3"
// for a computed number. The ids in these arguments are indices into Node::inputs.
namespace tensorblame::aten {

// The attribute that stores the target, which is needed because all operators have the same entry point.
inline constexpr std::string_view kTargetAttribute = "operator";

Attribute to_attribute(const Argument& argument);
Argument to_argument(const Attribute& attribute);

// Parses `text`, a Parameter::default_value.
Argument parse_default(std::string_view name, std::string_view text);

// Returns the id of `item`, or null if it is neither a tensor nor a computed number.
ValueId* find_value_id(ArgumentValue& item);

// Returns the value of `item`, or nullopt if it is neither a bool nor a literal number.
std::optional<double> get_literal_number(const ArgumentValue& item);

}  // namespace tensorblame::aten
