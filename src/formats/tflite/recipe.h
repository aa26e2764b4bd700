#pragma once

#include <set>
#include <string>

#include "graph/graph.h"

namespace tensorblame::tflite {

// Returns the JSON of the ai-edge-quantizer recipe entries that leave the nodes `node_names` of the expanded `model` in
// float. The quantiser of a tensor disappears only if the operators on both of its sides are excluded.
std::string render_exclusion_recipe(const Graph& model, const std::set<std::string>& node_names);

}  // namespace tensorblame::tflite
