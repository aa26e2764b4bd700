#pragma once

#include <span>
#include <string>
#include <vector>

#include "analysis/runtime_verification/subgraph_extractor.h"

namespace tensorblame {

struct MatchedTrace {
  Observations observations;  // includes the graph inputs
  std::vector<std::string> unmatched_names;
};

// Matches each of `trace_tensors` to a value of the model by name, then by value.
MatchedTrace match_trace(const ModelInstance& instance, const TensorTypeTable& tensor_types,
                         std::span<const NamedTensor> trace_tensors);

}  // namespace tensorblame
