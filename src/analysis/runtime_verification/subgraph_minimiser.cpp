#include "analysis/runtime_verification/subgraph_minimiser.h"

#include <algorithm>

#include "numerics/search_limits.h"
#include "tensorblame/error.h"

namespace tensorblame {
namespace {

using Status = RuntimeResult::Status;

class SubgraphMinimiser {
 public:
  SubgraphMinimiser(const SubgraphExtractor& extractor, Runtime& runtime, Status status, const CaptureResult& capture,
                    const ProgressCallback& progress)
      : extractor_(extractor),
        runtime_(runtime),
        status_(status),
        capture_(capture),
        progress_(progress),
        roundoff_(capture.verification.roundoff) {}

  std::optional<MinimisedSubgraph> run(std::vector<NodeId> nodes) {
    nodes_ = std::move(nodes);
    const size_t initial_count = nodes_.size();
    // Bisects first, because each run is cheaper than the previous run. The middle range covers a fusion that spans the
    // midpoint.
    while (nodes_.size() > 1) {
      const size_t size = nodes_.size();
      if (!try_node_range(0, size / 2) && !try_node_range(size / 2, size) &&
          !(size > 3 && try_node_range(size / 4, size - size / 4)))
        break;
      if (progress_)
        progress_("minimising the subgraph",
                  1 - static_cast<double>(nodes_.size()) / static_cast<double>(initial_count));
    }
    if (!smallest_subgraph_ && !try_node_range(0, nodes_.size())) return std::nullopt;
    for (size_t step = nodes_.size() / 4; step > 0; step /= 2) {
      while (nodes_.size() > step && (try_node_range(0, nodes_.size() - step) || try_node_range(step, nodes_.size()))) {
      }
    }
    for (size_t index = nodes_.size();
         index-- > 0 && nodes_.size() > 1 && nodes_.size() <= kMaxNodesForSingleRemoval;) {
      std::vector<NodeId> reduced_nodes = nodes_;
      reduced_nodes.erase(reduced_nodes.begin() + static_cast<int64_t>(index));
      try_node_set(std::move(reduced_nodes));
    }
    return std::move(smallest_subgraph_);
  }

 private:
  bool try_node_range(size_t begin, size_t end) {
    return try_node_set({nodes_.begin() + static_cast<int64_t>(begin), nodes_.begin() + static_cast<int64_t>(end)});
  }

  bool try_node_set(std::vector<NodeId> nodes) {
    std::vector<ValueId> outputs = extractor_.get_boundary_outputs(nodes);
    std::erase_if(outputs, [&](ValueId id) {
      return !extractor_.tensor_types()[id] && !capture_.retained.contains(id) && status_ == Status::succeeded;
    });
    if (outputs.empty()) return false;
    MinimisedSubgraph trial_subgraph;
    try {
      trial_subgraph.bound_subgraph = extractor_.extract_with_inputs(nodes, outputs, capture_.retained);
    } catch (const Unsupported&) {
      return false;  // the subgraph's inputs depend on an unsupported node
    }
    const Graph& subgraph = trial_subgraph.bound_subgraph.subgraph.graph;
    trial_subgraph.result = runtime_.run_subgraph(subgraph, trial_subgraph.bound_subgraph.inputs);
    if (trial_subgraph.result.status != status_) return false;
    if (status_ == Status::succeeded) {
      std::vector<Anomaly> anomalies = verify_subgraph_outputs(
          extractor_, trial_subgraph.bound_subgraph, trial_subgraph.result.outputs, roundoff_, nodes.size() > 1);
      // Rejects an anomaly that is less severe than that of `smallest_subgraph_`, because that anomaly is a different
      // failure.
      const auto most_severe_anomaly = std::ranges::min_element(anomalies, {}, &Anomaly::kind);
      if (most_severe_anomaly == anomalies.end() ||
          (smallest_subgraph_ && most_severe_anomaly->kind > smallest_subgraph_->anomaly->kind))
        return false;
      trial_subgraph.anomaly = std::move(*most_severe_anomaly);
    }
    trial_subgraph.nodes = nodes_ = std::move(nodes);
    smallest_subgraph_ = std::move(trial_subgraph);
    return true;
  }

  const SubgraphExtractor& extractor_;
  Runtime& runtime_;
  Status status_;
  const CaptureResult& capture_;
  const ProgressCallback& progress_;
  double roundoff_;
  std::vector<NodeId> nodes_;
  std::optional<MinimisedSubgraph> smallest_subgraph_;
};

}  // namespace

std::vector<Anomaly> verify_subgraph_outputs(const SubgraphExtractor& extractor, const BoundSubgraph& bound_subgraph,
                                             std::span<const Tensor> outputs, double roundoff, bool has_fusion) {
  const Graph& subgraph = bound_subgraph.subgraph.graph;
  Observations observations;
  for (size_t index = 0; index < subgraph.inputs.size(); ++index)
    observations[subgraph.inputs[index]] = bound_subgraph.inputs[index];
  std::vector<ValueId> requested_values;
  for (size_t index = 0; index < subgraph.outputs.size(); ++index) {
    if (!outputs[index]) continue;
    observations[subgraph.outputs[index]] =
        convert_runtime_output(outputs[index], extractor.tensor_types()[bound_subgraph.subgraph.outputs[index]]);
    requested_values.push_back(subgraph.outputs[index]);
  }
  const RuntimeNumerics numerics{.roundoff = roundoff, .has_fusion = has_fusion, .has_exact_shapes = true};
  return verify_nodes(subgraph, observations, requested_values, numerics, {}).anomalies;
}

std::optional<MinimisedSubgraph> minimise_subgraph(const SubgraphExtractor& extractor, Runtime& runtime,
                                                   std::vector<NodeId> nodes, Status status,
                                                   const CaptureResult& capture, const ProgressCallback& progress) {
  return SubgraphMinimiser(extractor, runtime, status, capture, progress).run(std::move(nodes));
}

}  // namespace tensorblame
