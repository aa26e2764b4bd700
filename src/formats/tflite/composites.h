#pragma once

#include "graph/graph.h"

namespace tensorblame::tflite {

// Returns `model` with each composite replaced by its decomposition. Preserves value ids.
Graph inline_composites(const Graph& model);

// Returns a CAST from `input` to `output` that changes nothing, with the name and position of `owner`.
Node make_copy_node(const Graph& graph, const Node& owner, ValueId input, ValueId output);

}  // namespace tensorblame::tflite
