#pragma once

#include <functional>
#include <set>
#include <vector>

#include "graph/graph.h"

namespace tensorblame {

// Returns the transitive producers of `values`, stopping at constants, inputs and values for which `is_boundary` is
// true. `is_boundary` is called once per edge that reaches a value, and never with kNoValue.
std::set<NodeId> find_ancestor_nodes(const Graph& graph, std::vector<ValueId> values,
                                     const std::function<bool(ValueId)>& is_boundary);

}  // namespace tensorblame
