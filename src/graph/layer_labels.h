#pragma once

#include <cstdint>
#include <optional>
#include <string_view>
#include <vector>

#include "graph/graph.h"

// The repeated layers of a model, as its names label them. Labels select and display nodes; they never match tensors.
namespace tensorblame {

// Returns the layer index in a node's `scope`, or else in its `name`: "layers.3.mlp", "/h.3/attn/Add" and "Qcur-3" all
// give 3.
std::optional<int64_t> find_layer_label(std::string_view scope, std::string_view name);

inline constexpr int64_t kBeforeFirstLayer = -1;

// Returns the layer index of each node. A node without a label has the highest index among its producers.
std::vector<int64_t> assign_layer_indices(const Graph& graph);

}  // namespace tensorblame
