#include "analysis/runtime_verification/node_verifier.h"

#include <algorithm>

#include "analysis/core/execution_observer.h"
#include "analysis/runtime_verification/explanations.h"
#include "numerics/scaled_distance.h"
#include "numerics/search_limits.h"

namespace tensorblame {
namespace {

// Each explanation processes only what the previous explanations left, so those that need no note come first.
// The search for discontinuities is the most expensive, but must precede narrow floats, which can cross one too.
void explain_deviations(DeviationSet& set) {
  explain_nan_operands(set);
  explain_undefined_levels(set);
  explain_element_order(set);
  explain_observed_ties(set);
  explain_propagated_ties(set);
  explain_operand_rounding(set);
  explain_declared_range(set);
  explain_amplified_noise(set);
  explain_kernel_variants(set);
  explain_spec_variants(set);
  explain_tied_indices(set);
  explain_quantised_operands(set);
  explain_discontinuities(set);
  explain_narrow_floats(set);
  explain_approximations(set);
  explain_bias(set);
}

Deviation create_deviation(const DeviationSet& set, ValueId id, const Tensor& expected) {
  Deviation deviation;
  deviation.value = id;
  deviation.observed = set.observations.at(id);
  deviation.allows_other_unit_axes = !set.numerics.has_exact_shapes;
  const Tensor aligned_tensor = deviation.align_to_observed(expected);
  deviation.expected = aligned_tensor ? aligned_tensor : expected;
  deviation.error = compute_observed_distance(aligned_tensor, deviation.observed);
  deviation.bound = set.get_minimum_bound(deviation.observed);
  deviation.is_explained = aligned_tensor && is_within_bound(deviation.error, deviation.bound);
  if (deviation.is_explained && deviation.error.max <= get_unit_roundoff(DType::f16)) return deviation;
  deviation.region = set.observed_graph.collect_region(id, &deviation.boundary);
  deviation.has_bias = detect_bias(set, deviation);
  return deviation;
}

// Explains the deviations of `set` and moves those to report to `anomalies`. `retained_count` is the total element
// count of the incorrect tensors so far.
void collect_anomalies(DeviationSet& set, std::vector<Anomaly>& anomalies, int64_t& retained_count) {
  explain_deviations(set);
  for (Deviation& deviation : set.deviations) {
    if (!deviation.is_explained || deviation.has_bias) {
      if (deviation.is_explained) deviation.bound = get_violated_bound(deviation.error);
      if (deviation.is_explained) deviation.corrected = {};  // a bias involves every element
      retained_count += deviation.expected.count();
      if (retained_count > kMaxRetainedElements) deviation.expected = deviation.corrected = {};
      deviation.format = {};
      anomalies.push_back(static_cast<Anomaly&&>(deviation));
    } else if (deviation.reported_kind) {
      anomalies.push_back(
          {.kind = *deviation.reported_kind,
           .format = deviation.format,
           .value = deviation.value,
           .region = std::move(deviation.region),
           .error = deviation.reported_kind == Anomaly::Kind::implementation_defined ? Distance() : deviation.error,
           .relative_error = deviation.relative_error});
    }
  }
  set.deviations.clear();
}

}  // namespace

bool is_equivalent_runtime_shape(const Shape& expected_shape, const Shape& observed_shape) {
  const auto is_scalar = [](const Shape& shape) { return shape.size() <= 1 && get_element_count(shape) == 1; };
  return expected_shape == observed_shape || (is_scalar(expected_shape) && is_scalar(observed_shape));
}

VerificationResult verify_nodes(const Graph& graph, const Observations& observations,
                                const std::vector<ValueId>& requested_values, RuntimeNumerics numerics,
                                const ProgressCallback& progress, ExecutionObserver* observer) {
  std::vector<ValueId> ids = requested_values;
  std::erase_if(ids, [&](ValueId id) { return graph.values[id].producer == kNoNode; });
  std::ranges::stable_sort(ids, {}, [&](ValueId id) { return graph.values[id].producer; });

  VerificationResult result;
  DeviationSet set(graph, observations, numerics);
  SimulationRun exact_run(set.observed_graph, ids, {});
  std::vector<ValueId> verified_ids;
  int64_t batch_element_count = 0;
  int64_t retained_count = 0;
  for (const ValueId id : ids) {
    const Tensor expected = exact_run.next();
    if (!expected) continue;
    verified_ids.push_back(id);
    if (observer != nullptr) observer->record_observed(id, expected, observations.at(id));
    if (progress)
      progress("verifying nodes", static_cast<double>(verified_ids.size()) / static_cast<double>(ids.size()));
    Deviation deviation = create_deviation(set, id, expected);
    if (deviation.is_explained && !deviation.has_bias) continue;
    set.deviations.push_back(std::move(deviation));
    batch_element_count += expected.count();
    if (batch_element_count <= kMaxRetainedElements) continue;
    collect_anomalies(set, result.anomalies, retained_count);
    batch_element_count = 0;
  }
  collect_anomalies(set, result.anomalies, retained_count);

  const Graph& observed_graph = set.observed_graph.graph();
  result.is_checked =
      find_required_nodes(observed_graph, verified_ids, std::vector<bool>(observed_graph.values.size()));
  result.failed_nodes = exact_run.failed_nodes();
  result.roundoff = set.numerics.roundoff;
  return result;
}

}  // namespace tensorblame
