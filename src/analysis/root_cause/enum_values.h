#pragma once

#include <span>
#include <string>
#include <vector>

#include "executor/operator_context.h"

namespace tensorblame {

// Returns the values that the string `attribute` of `node` accepts, or none if it is not enumerated.
std::vector<std::string> find_enum_values(Node node, const std::string& attribute, std::span<const Value> inputs,
                                          const PrecisionConfig& precision);

}  // namespace tensorblame
