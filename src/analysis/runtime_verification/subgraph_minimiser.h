#pragma once

#include <optional>
#include <vector>

#include "analysis/runtime_verification/capture.h"

namespace tensorblame {

// The smallest subgraph found that still fails.
struct MinimisedSubgraph {
  std::vector<NodeId> nodes;  // excludes nodes that only compute constants
  BoundSubgraph bound_subgraph;
  RuntimeResult result;
  std::optional<Anomaly> anomaly;  // uses subgraph ids; absent if the runtime returned no result
};

// Returns the anomalies, with subgraph ids, in the `outputs` that a runtime returned for `bound_subgraph`.
std::vector<Anomaly> verify_subgraph_outputs(const SubgraphExtractor& extractor, const BoundSubgraph& bound_subgraph,
                                             std::span<const Tensor> outputs, double roundoff, bool has_fusion);

// Minimises a failure that capturing masks or that aborts the runtime. If `status` is `succeeded`, failure means
// incorrect values. Returns nullopt if the subgraph of all `nodes` does not reproduce the failure.
std::optional<MinimisedSubgraph> minimise_subgraph(const SubgraphExtractor& extractor, Runtime& runtime,
                                                   std::vector<NodeId> nodes, RuntimeResult::Status status,
                                                   const CaptureResult& capture, const ProgressCallback& progress);

}  // namespace tensorblame
