#pragma once

#include <functional>
#include <vector>

#include "analysis/activation_matching/incremental_executor.h"

namespace tensorblame {

// The ancestor nodes of one value as a standalone graph, in which all inputs are constants.
struct BackwardSlice {
  Graph graph;
  std::vector<ValueId> source_values;             // for each value, its id in the source graph
  std::vector<PrecisionConfig> precision_config;  // for each node

  Tensor evaluate() const;
  // Returns the nodes that are not value-preserving.
  std::vector<NodeId> get_compute_nodes() const;
};

// Traverses backward from `output` to constants, graph inputs, and tensors for which `is_boundary` returns true.
BackwardSlice extract_backward_slice(IncrementalExecutor& executor, ValueId output,
                                     const std::function<bool(ValueId)>& is_boundary);

// Extracts a backward slice that ends at paired activations and at all non-activation values.
BackwardSlice extract_unpaired_slice(IncrementalExecutor& executor, ValueId output);

}  // namespace tensorblame
