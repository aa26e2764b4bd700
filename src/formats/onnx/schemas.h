#pragma once

#include "formats/operand_validation.h"

namespace tensorblame::onnx {

// Returns the schemas of ai.onnx and com.microsoft at the opsets of `model`, which must outlive the result.
SchemaProvider make_schema_provider(const Graph& model);

}  // namespace tensorblame::onnx
