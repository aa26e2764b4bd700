#pragma once

#include <string_view>
#include <vector>

#include "graph/operator.h"

namespace tensorblame::coreml {

// The semantics of a MIL operator from iOS `since_version` until the next definition with the same name.
//
// MIL arguments are named. Those in `inputs` become the node's inputs, in that order, and are optional. The last may
// end in "...", for a tuple. Every other argument must be a constant and becomes an attribute: an integer or a bool as
// int64_t, a float as double, a string, or a vector of one of these. If `needs_result_type` is set, the reader adds the
// attribute "result_type", the DType of the first result as int64_t.
struct OperatorDefinition {
  int since_version = 15;
  Operator op;
  std::string_view inputs;  // "x weight bias"
  bool needs_result_type = false;
};

// Returns the definition of `op_type` for iOS `version`, or null if the operator is not supported.
const OperatorDefinition* find_operator(std::string_view op_type, int version);

std::vector<const OperatorDefinition*> get_all_operators();

}  // namespace tensorblame::coreml
