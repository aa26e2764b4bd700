#pragma once

#include <vector>

#include "graph/graph.h"

namespace tensorblame {

// A constant with more elements than this limit is a weight.
inline constexpr int64_t kMaxLiteralElementCount = 8;

// The dependency category of a value, in ascending order. A node's outputs have the highest category among its inputs,
// except that a weight combined with a structural value is an activation.
enum class ValueCategory : uint8_t {
  literal,     // small constants, and values derived only from them
  weight,      // large float or quantised constants, and values derived only from constants
  structural,  // shapes, integer inputs and values derived from them: masks, positions, sizes
  activation,  // values that depend on input data
};

// Returns the category of each value, indexed by ValueId.
std::vector<ValueCategory> categorise_values(const Graph& graph);

bool produces_activation(const Node& node, const std::vector<ValueCategory>& categories);

// Returns, for each node, whether it computes activation-independent floats that become indices, sizes or masks. A
// logarithm that is an exact integer in float32 may be slightly smaller in float64, so exact mode uses float32 for
// these nodes.
std::vector<bool> find_index_computation_nodes(const Graph& graph);

// Returns, for each node, whether it is required to compute `requested_values` from the values marked in `is_known`.
std::vector<bool> find_required_nodes(const Graph& graph, const std::vector<ValueId>& requested_values,
                                      const std::vector<bool>& is_known);

}  // namespace tensorblame
