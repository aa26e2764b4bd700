#pragma once

#include <string>
#include <vector>

#include "graph/operator_test_case.h"

namespace tensorblame::aten {

// Formats the arguments of a node without subgraphs, with the types in its schema: see formats/signature.h.
std::vector<std::string> format_call_signature(const OperatorTestCase& test_case, DType default_dtype);

}  // namespace tensorblame::aten
