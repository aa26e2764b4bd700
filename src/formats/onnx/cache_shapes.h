#pragma once

#include "graph/graph.h"

namespace tensorblame::onnx {

// Replaces a symbolic head size in the cache inputs of a grouped attention with the only size that the node accepts.
void resolve_cache_head_sizes(Graph& graph);

}  // namespace tensorblame::onnx
