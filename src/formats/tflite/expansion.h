#pragma once

#include "graph/graph.h"

namespace tensorblame::tflite {

// Returns `model` with its composites inlined, and with a separate node for each fused activation, quantiser and
// dequantiser. These have the name of their operator. Preserves value ids; the name of a quantised activation passes to
// its real values. Quantised inputs and outputs become float32, unless `other` has the same integers there.
Graph expand_operators(const Graph& model, const Graph& other);

}  // namespace tensorblame::tflite
