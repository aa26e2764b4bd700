#pragma once

#include "formats/model_format.h"

namespace tensorblame::onnx {

// Returns the ONNX format. Its files have no signature, so it matches no path and no contents.
const ModelFormat& get_model_format();

}  // namespace tensorblame::onnx
