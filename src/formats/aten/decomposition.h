#pragma once

#include <optional>

#include "graph/graph.h"

namespace tensorblame::aten {

// Returns `model` with attention and linear nodes decomposed as in the converter of `other`, so that the intermediate
// tensors of both graphs can be matched. The result is equivalent in exact mode and preserves all value ids. Returns
// nullopt if `other` is an ATen graph too.
std::optional<Graph> decompose_operators(const Graph& model, const Graph& other);

}  // namespace tensorblame::aten
