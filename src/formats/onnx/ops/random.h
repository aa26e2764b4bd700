#pragma once

#include "graph/graph.h"

namespace tensorblame::onnx {

// Gives the trait kRandom to each dropout of `model` that may be in training mode.
void mark_active_dropouts(Graph& model);

}  // namespace tensorblame::onnx
