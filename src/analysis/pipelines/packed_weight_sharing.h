#pragma once

#include <optional>

#include "graph/graph.h"

namespace tensorblame {

// A tied embedding reads the packed weight of the output projection through a reshape. Returns `model` with each such
// view as a constant of its own, so that both weights can be matched and substituted independently. Preserves value
// ids. Returns nullopt if there is no such view.
std::optional<Graph> separate_packed_weights(const Graph& model);

}  // namespace tensorblame
