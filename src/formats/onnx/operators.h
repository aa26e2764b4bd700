#pragma once

#include <cstdint>
#include <string_view>
#include <vector>

#include "formats/model_format.h"
#include "graph/operator.h"

namespace tensorblame::onnx {

// An operator's implementation, valid from opset `since_version` until the next definition with the same name.
struct OperatorDefinition {
  int since_version = 1;
  Operator op;
  std::string_view domain;  // empty for ai.onnx
};

// Returns null if the operator is not implemented. `domain` is empty for ai.onnx.
const Operator* find_operator(std::string_view domain, std::string_view op_type, int64_t opset);

// Sorted by domain, name and version.
std::vector<OperatorVersion> list_operator_versions();

}  // namespace tensorblame::onnx
