#pragma once

#include <filesystem>
#include <memory>

#include "graph/graph.h"

namespace tensorblame::onnx {

// Reads an ONNX model. `file` is the memory mapping of `path`.
Graph read_model(const std::filesystem::path& path, const std::shared_ptr<Buffer>& file);

}  // namespace tensorblame::onnx
