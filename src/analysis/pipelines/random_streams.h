#pragma once

#include "graph/graph.h"

namespace tensorblame {

// Assigns random streams so that corresponding nodes of the two graphs have the same draw.
void share_random_streams(Graph& reference, Graph& candidate);

}  // namespace tensorblame
