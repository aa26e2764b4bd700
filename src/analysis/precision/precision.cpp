#include "analysis/precision/precision.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <utility>

#include "analysis/core/execution_observer.h"
#include "analysis/core/headroom.h"
#include "analysis/core/tensor_comparison.h"
#include "analysis/precision/diagnostics.h"
#include "analysis/precision/error_amplification.h"
#include "analysis/precision/layer_ranking.h"
#include "analysis/precision/near_ties.h"
#include "analysis/precision/range_events.h"
#include "kernels/statistics.h"
#include "numerics/error_limits.h"
#include "numerics/error_model.h"
#include "numerics/output_error.h"
#include "numerics/precision_limits.h"
#include "numerics/relative_error.h"
#include "numerics/thresholds/output_error.h"
#include "tensorblame/error.h"

namespace tensorblame {

DeclaredRun run_declared(const ModelInstance& instance,
                         const std::function<void(NodeId, std::span<const Value>)>& on_node_finished) {
  DeclaredRun run{.logs = std::vector<NodeLog>(instance.graph.nodes.size())};
  const auto record_node = [&](NodeId id, std::span<const Value> outputs, const NodeLog& log) {
    run.logs[id] = log;
    if (instance.observer != nullptr) instance.observer->record_declared(instance.graph.nodes[id], outputs, log);
    if (on_node_finished) on_node_finished(id, outputs);
  };
  run.outputs = instance.run("running in declared mode",
                             {instance.create_policy({.mode = PrecisionConfig::Mode::declared}), record_node});
  return run;
}

Outputs run_exact(const ModelInstance& instance) {
  const auto record_node = [&](NodeId id, std::span<const Value> outputs, const NodeLog&) {
    if (instance.observer != nullptr) instance.observer->record_exact(instance.graph.nodes[id], outputs);
  };
  return instance.run("running in exact mode", {instance.create_policy({}), record_node});
}

Diagnostics describe_nans(const Graph& graph, const Outputs& exact) {
  Diagnostics nan_outputs;
  for (size_t index = 0; index < exact.size(); ++index) {
    if (exact[index].count() == 0 || compute_statistics(exact[index], exact[index]).expected_nans == 0) continue;
    nan_outputs.push_back(diagnostics::kNanInExactMode(graph.values[graph.outputs[index]].name));
  }
  return nan_outputs;
}

RoundingErrorEstimate estimate_rounding_error(const ModelInstance& instance, const ConstantPairs& constants,
                                              const Outputs& exact, int run_count) {
  RoundingErrorEstimate estimate{std::vector<double>(exact.size()), std::vector<NodeLog>(instance.graph.nodes.size())};
  const auto record_log = [&](NodeId id, std::span<const Value> outputs, const NodeLog& log) {
    estimate.logs[id] = log;
    if (instance.observer != nullptr) instance.observer->record_rounding_error(instance.graph.nodes[id], outputs, log);
  };
  for (int seed = 1; seed <= run_count; ++seed) {
    const Outputs rounded_outputs =
        instance.run("estimating the rounding error",
                     {instance.create_stochastic_policy(PrecisionConfig::Mode::declared, seed), record_log},
                     constants.out_of_range_values);
    const std::vector<double> errors = compute_output_errors(exact, rounded_outputs);
    std::ranges::transform(estimate.errors, errors, estimate.errors.begin(),
                           [&](double sum, double error) { return std::hypot(sum, error / std::sqrt(run_count)); });
  }
  return estimate;
}

namespace {

// The number of runs that confirm a rounding error estimate. See kMaxErrorToEstimateRatio.
constexpr int kConfirmationRunCount = 6;

// The errors of the outputs of one declared-mode run.
struct OutputErrors {
  std::vector<double> errors;
  std::map<size_t, Diagnostic> top1_failures;  // keyed by the index of an output whose `errors` entry is tolerated

  bool is_damaged(size_t index) const {
    return errors[index] > kMaxOutputRelativeError || top1_failures.contains(index);
  }
  bool has_damaged_output() const { return get_max_error(errors) > kMaxOutputRelativeError || !top1_failures.empty(); }
};

OutputErrors measure_output_errors(const Graph& graph, const Outputs& exact, const Outputs& outputs) {
  OutputErrors result{compute_output_errors(exact, outputs)};
  for (size_t index = 0; index < exact.size(); ++index) {
    const std::string& name = graph.values[graph.outputs[index]].name;
    const double error = result.errors[index];
    if (error < kMinSignificantRelativeError || error > kMaxOutputRelativeError || !is_score_tensor(exact[index], name))
      continue;
    if (const double agreement = compute_top1_agreement(exact[index], outputs[index]); agreement < kMinTop1Agreement)
      result.top1_failures.emplace(index, diagnostics::kLowTop1Agreement(name, agreement));
  }
  return result;
}

bool is_major_part(double partial_error, double error) {
  return partial_error * partial_error >= kMajorityFraction * error * error;
}

// Returns the squared relative error of the rounding in one node, or 0 if it is undefined.
double get_local_squared_error(const NodeLog& log) {
  const double squared_error = log.loss.error_square_sum / log.loss.value_square_sum;
  return std::isfinite(squared_error) ? squared_error : 0;
}

// Returns true if `error` exceeds both what the formats cause in a graph with unit gain, and what is tolerated beyond
// it.
bool exceeds_unit_gain_error(double error, const ConstantPairs& constants, const std::vector<NodeLog>& logs) {
  double squared_error = constants.squared_error;
  for (const NodeLog& log : logs) squared_error += get_local_squared_error(log);
  return error > std::max(kMaxUndeclaredOutputError, kNoiseMargin * std::sqrt(squared_error));
}

// Returns the findings for overflow, underflow and saturation that exceed the limits of `rounding_errors`, or that
// cause most of the error of a damaged output.
std::vector<Finding> find_significant_range_errors(const ModelInstance& instance, const ConstantPairs& constants,
                                                   const Outputs& exact, const std::vector<NodeLog>& logs,
                                                   const OutputErrors& output_errors,
                                                   const std::vector<double>& rounding_errors) {
  std::vector<double> limits = compute_error_limits(rounding_errors);
  for (size_t index = 0; index < limits.size(); ++index) {
    if (output_errors.is_damaged(index))
      limits[index] = std::min(limits[index], std::sqrt(kMajorityFraction) * output_errors.errors[index]);
  }
  if (!exceeds_limits(output_errors.errors, limits)) return {};
  return find_range_errors(instance, constants, exact, logs, limits);
}

// Returns a finding for the node whose rounding causes `error`. If no output is damaged, only amplification is a
// finding.
std::optional<Finding> find_rounding_cause(const ModelInstance& instance, const ConstantPairs& constants,
                                           const Outputs& exact, const std::vector<LayerShare>& ranking, double error,
                                           bool is_damaged) {
  if (std::optional<Finding> finding = find_compression_error(instance.graph, constants, ranking, error))
    return is_damaged ? finding : std::nullopt;
  Amplification amplification = find_amplification(instance, constants, exact, error);
  if (!amplification.is_confirmed && !is_damaged) return std::nullopt;
  return std::move(amplification.finding);
}

// No limit on an error is below kMinSignificantRelativeError, so under that value no estimate can change a verdict.
// Unless a value left its range, the declared-mode run then measures the rounding error as well as another run would.
RoundingErrorEstimate measure_or_estimate_rounding_error(const ModelInstance& instance, const ConstantPairs& constants,
                                                         const Outputs& exact, const std::vector<NodeLog>& logs,
                                                         const std::vector<double>& errors) {
  const bool has_overflow = std::ranges::any_of(logs, [](const NodeLog& log) { return log.loss.overflow_count > 0; });
  if (!(get_max_error(errors) <= kMinSignificantRelativeError) || has_overflow ||
      !constants.out_of_range_values.empty())
    return estimate_rounding_error(instance, constants, exact);
  if (instance.observer != nullptr) estimate_rounding_error(instance, constants, exact);  // for the plots
  return {errors, logs};
}

PrecisionAssessment assess_output_errors(const ModelInstance& instance, const ConstantPairs& constants,
                                         const Outputs& exact, const std::vector<NodeLog>& logs,
                                         const OutputErrors& output_errors) {
  const Graph& graph = instance.graph;
  const std::vector<double>& errors = output_errors.errors;
  const double max_error = get_max_error(errors);
  const bool is_damaged = output_errors.has_damaged_output();
  const RoundingErrorEstimate estimate = measure_or_estimate_rounding_error(instance, constants, exact, logs, errors);
  PrecisionAssessment result{.rounding_errors = estimate.errors, .headroom = measure_headroom(graph, estimate.logs)};
  // One run can underestimate the error of few or correlated elements. A damaged output fails whatever its estimate.
  if (!is_damaged && exceeds_limits(errors, compute_error_limits(result.rounding_errors)))
    result.rounding_errors = estimate_rounding_error(instance, constants, exact, kConfirmationRunCount).errors;
  result.findings =
      find_significant_range_errors(instance, constants, exact, logs, output_errors, result.rounding_errors);

  double range_error = 0;
  for (const Finding& finding : result.findings) range_error = std::hypot(range_error, finding.damage);
  const bool does_rounding_damage = get_max_error(result.rounding_errors) > kMaxOutputRelativeError;
  const bool needs_rounding_cause = result.findings.empty()
                                        ? is_damaged || exceeds_unit_gain_error(max_error, constants, logs)
                                        : does_rounding_damage && !is_major_part(range_error, max_error);
  result.layer_contributions = rank_quantised_layers(
      instance, constants, exact, needs_rounding_cause ? RankingPurpose::finding : RankingPurpose::information);
  // Rounding that damages the outputs can itself move activations out of their calibrated ranges.
  if (result.findings.empty() && !does_rounding_damage) {
    if (std::optional<Diagnostic> note = describe_saturation(graph, logs)) result.notes.push_back(*std::move(note));
  }
  if (needs_rounding_cause) {
    std::optional<Finding> finding =
        result.findings.empty()
            ? find_rounding_cause(instance, constants, exact, result.layer_contributions, max_error, is_damaged)
            : find_compression_error(graph, constants, result.layer_contributions, max_error);
    if (finding) result.findings.push_back(*std::move(finding));
  }

  if (!result.findings.empty()) {
    for (const auto& [index, failure] : output_errors.top1_failures)
      result.findings.front().diagnostics.evidence.push_back(failure);
  } else if (has_unexplained_error(errors, result.rounding_errors)) {
    result.unexplained.push_back(
        diagnostics::kUnexplainedPrecisionError(graph.source, max_error, get_max_error(result.rounding_errors)));
  } else if (std::optional<Diagnostic> note = describe_benign_overflow(graph, logs)) {
    result.notes.push_back(*std::move(note));
  }
  return result;
}

// Returns a note if declared mode flips decisions, and every other error is within rounding.
std::optional<Diagnostic> find_near_ties(const ModelInstance& instance, const ConstantPairs& constants,
                                         const Outputs& exact) {
  try {
    const std::optional<CorrectedDecisionModel> model = correct_flipped_decisions(instance, constants, exact);
    if (!model) return std::nullopt;
    const DeclaredRun run = run_declared(model->instance);
    const OutputErrors errors = measure_output_errors(model->instance.graph, model->exact, run.outputs);
    if (!errors.has_damaged_output() &&
        assess_output_errors(model->instance, constants, model->exact, run.logs, errors).is_within_rounding())
      return model->note;
  } catch (const Error&) {
    return std::nullopt;  // an exact-mode result does not fit a shape that declared mode computed
  }
  return std::nullopt;
}

}  // namespace

PrecisionAssessment assess_precision(const ModelInstance& instance, const ConstantPairs& constants,
                                     const Outputs& exact, DeclaredRun declared_run) {
  const bool has_resized_output = !std::ranges::equal(exact, declared_run.outputs, {}, &Tensor::count, &Tensor::count);
  const OutputErrors output_errors =
      measure_output_errors(instance.graph, exact, std::exchange(declared_run.outputs, {}));
  PrecisionAssessment result = assess_output_errors(instance, constants, exact, declared_run.logs, output_errors);
  bool has_unequal_integers = false;
  for (size_t index = 0; index < exact.size(); ++index)
    has_unequal_integers |= !is_float(exact[index].storage()) && output_errors.errors[index] > 0;
  if (result.is_within_rounding() && !has_unequal_integers) return result;
  // A NaN or an infinity is damage, even if a near-tie causes it.
  if (!has_resized_output && !std::isfinite(get_max_error(output_errors.errors))) return result;
  if (std::optional<Diagnostic> note = find_near_ties(instance, constants, exact)) {
    result.findings.clear();
    result.unexplained.clear();
    result.notes.push_back(*std::move(note));
  }
  return result;
}

PrecisionAssessment assess_overflow(const ModelInstance& instance, const ConstantPairs& constants, const Outputs& exact,
                                    const RoundingErrorEstimate& estimate) {
  const Graph& graph = instance.graph;
  PrecisionAssessment result{.rounding_errors = estimate.errors};
  if (find_overflowing_nodes(graph, estimate.logs).empty()) return result;
  result.headroom = measure_headroom(graph, estimate.logs);
  const DeclaredRun run = run_declared(instance);
  std::vector<NodeLog> overflow_logs(run.logs.size());
  for (const NodeId id : find_overflowing_nodes(graph, run.logs)) overflow_logs[id] = run.logs[id];
  result.findings = find_significant_range_errors(instance, constants, exact, overflow_logs,
                                                  measure_output_errors(graph, exact, run.outputs), estimate.errors);
  if (const std::optional<Diagnostic> note = describe_benign_overflow(graph, run.logs); note && result.findings.empty())
    result.notes.push_back(*note);
  return result;
}

std::vector<ErrorShare> compute_error_contributions(const Graph& graph, const std::vector<NodeLog>& logs,
                                                    double weight_squared_error) {
  std::map<std::string, double> by_type = {{"weights", weight_squared_error}};
  double total_squared_error = weight_squared_error;
  for (size_t id = 0; id < logs.size(); ++id) {
    const double squared_error = get_local_squared_error(logs[id]);
    by_type[graph.nodes[id].op_type] += squared_error;
    total_squared_error += squared_error;
  }
  std::vector<ErrorShare> contributions;
  for (const auto& [op_type, squared_error] : by_type) {
    if (squared_error > 0) contributions.push_back({op_type, squared_error / total_squared_error});
  }
  std::ranges::stable_sort(contributions, std::greater<>(), &ErrorShare::share);
  return contributions;
}

}  // namespace tensorblame
