#include "analysis/runtime_verification/kernel_causes.h"

#include <algorithm>
#include <optional>
#include <utility>

#include "analysis/runtime_verification/kernel_hypotheses.h"
#include "kernels/convert.h"
#include "kernels/statistics.h"
#include "numerics/error_model.h"
#include "numerics/scaled_distance.h"
#include "tensorblame/error.h"

namespace tensorblame {
namespace {

// These limit the cost of the search, which selects evidence. No verdict depends on them.
constexpr size_t kMaxHypothesisRegionSize = 32;
constexpr int kMaxHypothesisCount = 256;

class KernelCauseSearch {
 public:
  KernelCauseSearch(const Graph& graph, const Anomaly& anomaly)
      : graph_(graph),
        anomaly_(anomaly),
        boundary_(anomaly.boundary.begin(), anomaly.boundary.end()),
        exact_policy_(make_exact_policy(graph)) {}

  Diagnostics run() && {
    const std::vector<KernelCall> calls = record_calls();
    int hypothesis_count = 0;
    for (const KernelCall& call : calls) {
      for (KernelHypothesis& hypothesis : list_kernel_hypotheses(graph_, call, calls)) {
        if (++hypothesis_count <= kMaxHypothesisCount) test_hypothesis(*call.node, hypothesis);
      }
    }
    return std::move(best_description_);
  }

 private:
  PrecisionConfig get_precision(NodeId id) const {
    return graph_.nodes[id].has_trait(kQuantises) ? PrecisionConfig{.mode = PrecisionConfig::Mode::declared}
                                                  : exact_policy_(id);
  }

  Tensor run_region(const KnownValues& overrides, RunOptions options) const {
    options.precision_policy = [this](NodeId id) { return get_precision(id); };
    return flatten_value(
        GraphExecution(graph_, merge_known_values(boundary_, overrides), {anomaly_.value}, std::move(options))
            .take_value(anomaly_.value));
  }

  std::vector<KernelCall> record_calls() const {
    std::vector<KernelCall> calls;
    RunOptions options{.record_attributes = true};
    options.on_node_started = [&](NodeId id, std::span<const Value> inputs) {
      calls.push_back({&graph_.nodes[id], {inputs.begin(), inputs.end()}, get_precision(id)});
    };
    options.on_node_finished = [&](NodeId, std::span<const Value> outputs, const NodeLog& log) {
      calls.back().attributes = log.resolved_attributes;
      if (!outputs.empty()) calls.back().result = outputs.front().tensor;
    };
    run_region({}, std::move(options));
    return calls;
  }

  // A quantised kernel may flip ties besides its mistake, so its residual need not be within the rounding bound.
  bool is_reproduced_by(const Tensor& result, const Distance& residual) const {
    if (!(kMinErrorReduction * residual.rms <= anomaly_.error.rms)) return false;
    if (is_within_bound(residual, anomaly_.bound)) return true;
    if (std::ranges::none_of(anomaly_.region, [&](NodeId id) { return graph_.nodes[id].has_trait(kQuantises); }))
      return false;
    return kMinErrorReduction * kMinErrorReduction * residual.rms <= anomaly_.error.rms ||
           (!is_float(result.type()) &&
            compute_statistics(reshape(result, anomaly_.observed.shape()), anomaly_.observed).max_abs_diff <= 1);
  }

  void test_hypothesis(const Node& node, KernelHypothesis& hypothesis) try {
    KnownValues overrides;
    for (const Value& output : hypothesis.compute_outputs())
      overrides.emplace_back(node.outputs[overrides.size()], output);
    std::erase_if(overrides, [](const KnownValues::value_type& entry) { return entry.first == kNoValue; });
    const Tensor result = run_region(overrides, {});
    if (remove_unit_axes(result.shape()) != remove_unit_axes(anomaly_.observed.shape())) return;
    const bool is_shape_incorrect = anomaly_.expected && anomaly_.expected.shape() != anomaly_.observed.shape();
    if (is_shape_incorrect && result.shape() != anomaly_.observed.shape()) return;
    const Distance residual = compute_distance(result, anomaly_.observed);
    // Among hypotheses that fit equally well, the first is the simplest.
    if ((best_residual_ && !(kMinErrorReduction * residual.rms < *best_residual_)) ||
        !is_reproduced_by(result, residual))
      return;
    best_residual_ = residual.rms;
    best_description_ = std::move(hypothesis.description);
  } catch (const Error&) {
    return;  // the changed node is invalid
  }

  const Graph& graph_;
  const Anomaly& anomaly_;
  KnownValues boundary_;
  PrecisionPolicy exact_policy_;
  std::optional<double> best_residual_;
  Diagnostics best_description_;
};

}  // namespace

Diagnostics find_kernel_cause(const Graph& graph, const Anomaly& anomaly) try {
  if (!anomaly.observed || anomaly.region.size() > kMaxHypothesisRegionSize) return {};
  return KernelCauseSearch(graph, anomaly).run();
} catch (const Error&) {
  return {};  // the region depends on a node that cannot run
}

}  // namespace tensorblame
