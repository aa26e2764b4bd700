#pragma once

#include <memory>
#include <string>

#include "formats/model_format.h"
#include "tensor/buffer.h"

namespace tensorblame::tflite {

// Reads the subgraph of the signature `signature_key` from `bytes`, the contents of `path`. An empty key selects
// "serving_default", or else the first key in alphabetical order, or subgraph 0 if the file has no signature.
ModelMetadata read_model(const std::string& path, std::shared_ptr<Buffer> bytes, const std::string& signature_key);

}  // namespace tensorblame::tflite
