#include "analysis/runtime_verification/capture.h"

#include <algorithm>

#include "analysis/runtime_verification/diagnostics.h"
#include "numerics/search_limits.h"
#include "support/vector_utils.h"

namespace tensorblame {
namespace {

int64_t get_output_byte_count(const SubgraphExtractor& extractor, NodeId id) {
  int64_t bytes = 0;
  for (const ValueId output : extractor.graph().nodes[id].outputs) {
    if (output == kNoValue || !extractor.tensor_types()[output]) continue;
    bytes += get_element_count(extractor.tensor_types()[output]->shape) *
             get_dtype_info(extractor.tensor_types()[output]->type).bits / 8;
  }
  return bytes;
}

class IntermediateCapturer {
 public:
  IntermediateCapturer(const SubgraphExtractor& extractor, Runtime& runtime, const Observations& inputs,
                       SegmentOptions segments, double roundoff, const ProgressCallback& progress,
                       ExecutionObserver* observer)
      : extractor_(extractor), runtime_(runtime), segments_(segments), progress_(progress), observer_(observer) {
    result_.verification.roundoff = roundoff;
    result_.retained = inputs;
    result_.verification.is_checked.resize(extractor.graph().nodes.size());
  }

  CaptureResult run() {
    constexpr int64_t kMaxBatchBytes = int64_t{128} << 20;
    const std::span<const NodeId> nodes = extractor_.nodes();
    for (size_t begin = 0; begin < nodes.size();) {
      size_t end = begin;
      for (int64_t bytes = 0; end < nodes.size() && bytes < kMaxBatchBytes; ++end)
        bytes += get_output_byte_count(extractor_, nodes[end]);
      if (begin > 0) release_observations_before(nodes[begin]);
      if (progress_) progress_("capturing tensors", static_cast<double>(begin) / static_cast<double>(nodes.size()));
      capture_subgraph(nodes.subspan(begin, end - begin));
      begin = end;
    }
    return std::move(result_);
  }

 private:
  void release_observations_before(NodeId next_node) {
    const Graph& graph = extractor_.graph();
    std::erase_if(result_.retained, [&](const auto& entry) {
      const ValueInfo& value = graph.values[entry.first];
      const bool is_live = !value.consumers.empty() && value.consumers.back() >= next_node;
      return !is_live && value.producer != kNoNode && !result_.verification.failed_nodes.contains(value.producer) &&
             std::ranges::count(graph.outputs, entry.first) == 0;
    });
  }

  void capture_subgraph(std::span<const NodeId> nodes) {
    const Graph& graph = extractor_.graph();
    std::vector<ValueId> captured_ids;
    for (size_t begin = 0; begin < nodes.size();) {
      size_t end = std::min(nodes.size(), begin + segments_.length - (begin == 0 ? segments_.offset : 0));
      // Ends the segment before a discontinuous operator, because an index carries little information about the
      // operator's float inputs.
      const auto is_discontinuous = [&](NodeId id) {
        return graph.nodes[id].has_trait(kDiscontinuous) && extractor_.has_activation_input(id);
      };
      end = std::ranges::find_if(nodes.begin() + static_cast<int64_t>(begin) + 1,
                                 nodes.begin() + static_cast<int64_t>(end), is_discontinuous) -
            nodes.begin();
      append(captured_ids, extractor_.get_boundary_outputs(nodes.subspan(begin, end - begin)));
      begin = end;
    }
    if (has_all_tensor_types())
      std::erase_if(captured_ids, [&](ValueId id) { return !extractor_.tensor_types()[id]; });  // sequences
    if (captured_ids.empty()) return;
    const BoundSubgraph bound_subgraph = extractor_.extract_with_inputs(nodes, captured_ids, result_.retained);
    const RuntimeResult run = runtime_.run_subgraph(bound_subgraph.subgraph.graph, bound_subgraph.inputs);
    if (run.status != RuntimeResult::Status::succeeded) {
      // Adding an output can make compilation fail. Bisecting reduces the number of unchecked nodes.
      if (nodes.size() > 1 && has_all_tensor_types() && ++runtime_error_count_ <= kMaxCaptureErrorCount) {
        capture_subgraph(nodes.first(nodes.size() / 2));
        capture_subgraph(nodes.subspan(nodes.size() / 2));
      } else {
        result_.capture_errors.push_back(
            diagnostics::kCaptureError(std::ssize(nodes), graph.nodes[nodes.front()].name, run.message));
      }
      return;
    }
    for (size_t index = 0; index < bound_subgraph.inputs.size(); ++index)
      result_.retained[bound_subgraph.subgraph.inputs[index]] = bound_subgraph.inputs[index];
    std::vector<ValueId> requested_values;
    for (size_t index = 0; index < captured_ids.size(); ++index) {
      if (!run.outputs[index]) continue;
      result_.retained[captured_ids[index]] =
          convert_runtime_output(run.outputs[index], extractor_.tensor_types()[captured_ids[index]]);
      requested_values.push_back(captured_ids[index]);
    }
    merge_verification(verify_nodes(
        graph, result_.retained, requested_values,
        {.roundoff = result_.verification.roundoff, .has_fusion = segments_.length > 1, .has_exact_shapes = true},
        progress_, observer_));
  }

  // The simulation stops at the first unsupported node, so later types may be missing.
  bool has_all_tensor_types() const {
    return std::ranges::all_of(extractor_.graph().outputs,
                               [&](ValueId id) { return extractor_.tensor_types()[id].has_value(); });
  }

  void merge_verification(VerificationResult batch_result) {
    VerificationResult& merged_result = result_.verification;
    std::ranges::move(batch_result.anomalies, std::back_inserter(merged_result.anomalies));
    merged_result.failed_nodes.merge(batch_result.failed_nodes);
    merged_result.roundoff = batch_result.roundoff;
    for (size_t id = 0; id < merged_result.is_checked.size(); ++id)
      merged_result.is_checked[id] = merged_result.is_checked[id] || batch_result.is_checked[id];
  }

  const SubgraphExtractor& extractor_;
  Runtime& runtime_;
  SegmentOptions segments_;
  const ProgressCallback& progress_;
  ExecutionObserver* observer_;
  CaptureResult result_;
  int runtime_error_count_ = 0;
};

}  // namespace

CaptureResult capture_intermediates(const SubgraphExtractor& extractor, Runtime& runtime, const Observations& inputs,
                                    SegmentOptions segments, double roundoff, const ProgressCallback& progress,
                                    ExecutionObserver* observer) {
  return IntermediateCapturer(extractor, runtime, inputs, segments, roundoff, progress, observer).run();
}

}  // namespace tensorblame
