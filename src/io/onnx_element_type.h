#pragma once

#include <cstdint>

#include "tensor/dtype.h"

namespace tensorblame {

// Converts a TensorProto.DataType `code`. Throws Unsupported, with the type's name, if it is not implemented.
DType decode_onnx_element_type(int64_t code);
int64_t encode_onnx_element_type(DType type);

}  // namespace tensorblame
