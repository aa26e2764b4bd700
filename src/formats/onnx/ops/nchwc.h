#pragma once

#include <optional>

#include "graph/graph.h"

namespace tensorblame::onnx {

// The operators of com.microsoft.nchwc store channels in blocks of 8 or 16, depending on the processor that optimised
// the model, and the file does not record which. Like ONNX Runtime, the reader assumes the host's block size. Returns
// `model` with the other block size, or nullopt if it has none of these operators.
std::optional<Graph> switch_channel_block_size(const Graph& model);

}  // namespace tensorblame::onnx
