#pragma once

#include <span>
#include <vector>

#include "analysis/triage/model_result.h"
#include "graph/graph.h"

namespace tensorblame {

// Returns the NodeKind of each node. Running `graph` on `inputs` resolves types and attributes, including defaults.
// Nodes that are not executed have only the features that the file declares.
std::vector<NodeKind> compute_node_kinds(const Graph& graph, std::span<const Tensor> inputs);

}  // namespace tensorblame
