#pragma once

#include <string>
#include <vector>

#include "graph/graph.h"

// The steps that follow the lowering of a recording. Each takes and leaves a linked graph, and preserves value ids.
namespace tensorblame::ggml {

ValueInfo make_value_info(std::string name, DType type, const Shape& shape);

// `value` must have a static shape.
Shape get_declared_shape(const ValueInfo& value);

// llama.cpp attends to a multiple of 256 cache cells, and masks the unused ones. Removes those from each attention that
// is not fused, so that its keys, scores and weights have the shapes of another framework's.
void remove_attention_padding(Graph& graph);

// Removes the nodes that no output depends on, and makes the remaining names unique.
void finalise_graph(Graph& graph);

// `results` has a tensor or nothing for each value. Returns those of the nodes, and the views of them.
std::vector<NamedTensor> list_node_results(const Graph& graph, std::vector<Tensor> results);

}  // namespace tensorblame::ggml
