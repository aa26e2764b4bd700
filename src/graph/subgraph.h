#pragma once

#include <functional>
#include <span>
#include <vector>

#include "graph/graph.h"

namespace tensorblame {

// A subgraph that can be serialised as a standalone model. It has the source graph's format, names and constants. Its
// inputs and outputs have a type and a static shape, and no output is an input or a constant.
struct ExtractedSubgraph {
  Graph graph;
  std::vector<ValueId> inputs;  // value ids in the source graph
  std::vector<ValueId> outputs;
};

struct TensorType {
  DType type = DType::f32;
  Shape shape;
};

// Extracts `nodes`, which must be in topological order. Values that they consume from other nodes or from graph inputs
// become inputs, unless `get_literal` returns a tensor to embed as a constant.
ExtractedSubgraph extract_subgraph(const Graph& source_graph, std::span<const NodeId> nodes,
                                   std::span<const ValueId> outputs,
                                   const std::function<std::optional<TensorType>(ValueId)>& get_tensor_type,
                                   const std::function<Tensor(ValueId)>& get_literal);

}  // namespace tensorblame
