#include "analysis/runtime_verification/runtime_check.h"

#include <algorithm>
#include <cmath>
#include <future>
#include <set>

#include "analysis/core/execution_observer.h"
#include "analysis/core/tensor_comparison.h"
#include "analysis/precision/layer_ranking.h"
#include "analysis/precision/precision.h"
#include "analysis/precision/range_events.h"
#include "analysis/runtime_verification/accumulator_saturation.h"
#include "analysis/runtime_verification/anomaly_description.h"
#include "analysis/runtime_verification/anomaly_grouping.h"
#include "analysis/runtime_verification/diagnostics.h"
#include "analysis/runtime_verification/kernel_causes.h"
#include "analysis/runtime_verification/minimisation.h"
#include "analysis/runtime_verification/padded_errors.h"
#include "analysis/runtime_verification/random_draws.h"
#include "analysis/runtime_verification/reference_causes.h"
#include "analysis/runtime_verification/runtime_precision.h"
#include "analysis/runtime_verification/trace_matching.h"
#include "numerics/error_limits.h"
#include "numerics/error_model.h"
#include "numerics/kernel_noise.h"
#include "numerics/relative_error.h"
#include "numerics/search_limits.h"
#include "support/vector_utils.h"
#include "tensorblame/error.h"

namespace tensorblame {
namespace {

class RuntimeChecker {
 public:
  RuntimeChecker(const ModelInstance& instance, const RuntimeCheckOptions& options)
      : state_(instance, options), graph_(state_.instance.graph) {}

  RuntimeCheckResult run(std::span<const NamedTensor> trace_tensors) {
    if (state_.options.runtime == nullptr) {
      simulate_declared(state_.instance);
      read_trace(trace_tensors);
    } else if (!execute_runtime()) {
      return {std::move(state_.report), std::move(state_.observed)};
    }
    count_nodes();
    if (!declared_run_) simulate_with_observed_fallback();
    if (state_.exact.empty()) compute_exact_outputs(state_.instance);
    compare_outputs();
    explain_accumulator_saturation(state_, state_.capture.verification.anomalies);
    report_anomalies();
    if (state_.options.runtime != nullptr && state_.report.findings.empty()) find_fusion_fault(state_);
    append(state_.report.diagnostics.notes,
           describe_imprecision(graph_, state_.capture.verification.anomalies, describe_device()));
    if (declared_run_ && state_.options.assess_model_precision) assess_model_precision();
    if (declared_run_) assess_runtime_precision();
    return {std::move(state_.report), std::move(state_.observed), std::move(state_.exact)};
  }

 private:
  ExecutionObserver* observer() const { return state_.instance.observer; }

  Diagnostic describe_device() const { return tensorblame::describe_device(state_.options); }

  // Runs in declared mode to record each tensor's type and shape, up to the first unsupported node.
  void simulate_declared(const ModelInstance& instance) {
    try {
      declared_run_ = run_declared(instance, [&](NodeId id, std::span<const Value> outputs) {
        record_tensor_types(graph_.nodes[id], outputs, state_.tensor_types);
      });
    } catch (const Unsupported&) {
      declared_run_.reset();  // verification reports the unsupported node
    }
  }

  void compute_exact_outputs(const ModelInstance& instance) {
    if (!declared_run_) return;
    state_.exact = run_exact(instance);
    if (state_.options.assess_model_precision)
      state_.rounding_errors = estimate_rounding_error(instance, {}, state_.exact).errors;
  }

  // Uses the observed outputs of unsupported operators as inputs to the simulation.
  void simulate_with_observed_fallback() {
    for (const auto& [id, reason] : state_.capture.verification.failed_nodes) {
      for (const ValueId output : graph_.nodes[id].outputs) {
        if (const auto observation = state_.capture.retained.find(output); observation != state_.capture.retained.end())
          state_.instance.inputs.emplace_back(*observation);
      }
    }
    simulate_declared(state_.instance);
  }

  void read_trace(std::span<const NamedTensor> trace_tensors) {
    MatchedTrace matched_trace = match_trace(state_.instance, state_.tensor_types, trace_tensors);
    state_.capture.retained = std::move(matched_trace.observations);
    std::vector<ValueId> requested_values;
    for (const auto& [id, tensor] : state_.capture.retained) requested_values.push_back(id);
    state_.capture.verification =
        verify_nodes(graph_, state_.capture.retained, requested_values, {}, state_.options.progress, observer());
    for (size_t index = 0; index < graph_.outputs.size(); ++index) {
      if (state_.capture.retained.contains(graph_.outputs[index]))
        state_.observed[index] = state_.capture.retained[graph_.outputs[index]];
    }
    if (matched_trace.unmatched_names.empty()) return;
    state_.report.diagnostics.notes.push_back(diagnostics::kUnmatchedTraceTensors(
        std::ssize(matched_trace.unmatched_names), matched_trace.unmatched_names.front()));
  }

  bool execute_runtime() {
    std::vector<Tensor> inputs;
    inputs.reserve(graph_.inputs.size());
    for (const ValueId id : graph_.inputs) inputs.push_back(state_.inputs.at(id));
    if (state_.options.progress) state_.options.progress("running the runtime", 0);
    // Loading and compiling in a runtime is mostly single-threaded, so the simulation runs concurrently.
    ModelInstance background_instance = state_.instance;
    background_instance.progress = {};
    std::future<void> background_task = std::async(std::launch::async, [&] { simulate_declared(background_instance); });
    const RuntimeResult uninstrumented_result = state_.options.runtime->run_file(graph_, inputs);
    background_task.get();
    for (const std::string& message : uninstrumented_result.fallbacks)
      state_.report.diagnostics.unchecked.push_back(diagnostics::kRuntimeFallback(message));
    for (const std::string& message : uninstrumented_result.notes)
      state_.report.diagnostics.notes.push_back(diagnostics::kRuntimeNote(message));
    if (uninstrumented_result.status != RuntimeResult::Status::succeeded) {
      report_runtime_failure(state_, uninstrumented_result);
      return false;
    }
    for (size_t index = 0; index < uninstrumented_result.outputs.size(); ++index) {
      if (uninstrumented_result.outputs[index])
        state_.observed[index] =
            convert_runtime_output(uninstrumented_result.outputs[index], state_.tensor_types[graph_.outputs[index]]);
    }
    background_task = std::async(std::launch::async, [&] { compute_exact_outputs(background_instance); });
    state_.capture = capture_intermediates(state_.extractor, *state_.options.runtime, state_.inputs, {}, 0,
                                           state_.options.progress, observer());
    background_task.get();
    append(state_.report.diagnostics.unchecked, state_.capture.capture_errors);
    return true;
  }

  void count_nodes() {
    const VerificationResult& verification = state_.capture.verification;
    const std::vector<bool> is_required =
        find_required_nodes(graph_, graph_.outputs, std::vector<bool>(graph_.values.size()));
    const Node* first_unchecked = nullptr;
    for (NodeId id = 0; id < std::ssize(graph_.nodes); ++id) {
      if (!is_required[id]) continue;
      ++(verification.is_checked[id] ? state_.report.checked_nodes : state_.report.unchecked_nodes);
      if (!verification.is_checked[id] && first_unchecked == nullptr) first_unchecked = &graph_.nodes[id];
    }
    std::set<std::string_view> reported_op_types;
    for (const auto& [id, reason] : verification.failed_nodes) {
      if (reported_op_types.insert(graph_.nodes[id].op_type).second)
        state_.report.diagnostics.unchecked.push_back(reason);
    }
    if (first_unchecked != nullptr && state_.report.diagnostics.unchecked.empty()) {
      state_.report.diagnostics.unchecked.push_back(
          diagnostics::kUnobservedNodes(state_.report.unchecked_nodes, first_unchecked->name));
    }
  }

  void compare_outputs() {
    for (size_t index = 0; index < state_.exact.size(); ++index) {
      const std::string& name = graph_.values[graph_.outputs[index]].name;
      if (!state_.observed[index]) continue;
      const Tensor observed = apply_output_mask(state_.observed[index], state_.instance.mask);
      if (observed.count() != state_.exact[index].count()) continue;
      compared_indices_.push_back(index);
      state_.report.outputs.push_back(
          compare_tensors({name, state_.exact[index]}, {name, observed}, state_.options.gate, true));
      if (observer() != nullptr && state_.options.assess_model_precision)
        state_.report.outputs.back().map = observer()->map_error(state_.exact[index], observed);
    }
  }

  void record_faults(std::span<const Anomaly* const> anomalies, Finding& finding) const {
    for (const Anomaly* anomaly : anomalies) {
      if (anomaly->expected) observer()->record_fault(anomaly->value, anomaly->expected, anomaly->observed);
    }
    if (const Anomaly& first_anomaly = *anomalies.front(); first_anomaly.expected)
      finding.map = observer()->map_error(first_anomaly.expected, first_anomaly.observed);
  }

  void report_anomalies() {
    const std::vector<AnomalyGroup> groups =
        state_.options.trace != nullptr && state_.options.trace->is_reference
            ? group_reference_anomalies(graph_, state_.capture.retained, state_.capture.verification)
            : group_anomalies(graph_, state_.capture.verification.anomalies, describe_device());
    for (size_t index = 0; index < groups.size(); ++index) {
      Finding finding = groups[index].finding;
      std::optional<double> measured_error;
      if (index < kMaxMeasuredFaultGroups) measured_error = state_.measure_output_error(groups[index].anomalies);
      const double output_error = measured_error.value_or(0);
      const std::string& node = finding.place.nodes.front();
      if (measured_error && (output_error <= get_float32_error_allowance() ||
                             are_errors_confined_to_padding(state_, groups[index].anomalies))) {
        state_.report.diagnostics.notes.push_back(
            diagnostics::kNegligibleRuntimeFault(finding.op_type, node, finding.diagnostics.evidence));
      } else if (state_.compute_observed_error() < output_error / kMinErrorReduction &&
                 state_.is_changed_by_capture(std::min(output_error, 1.0) / kMinErrorReduction)) {
        state_.report.diagnostics.notes.push_back(
            diagnostics::kFaultCausedByCapture(finding.op_type, node, finding.diagnostics.evidence));
      } else {
        finding.damage = output_error;
        Diagnostics cause =
            groups[index].has_cause ? Diagnostics() : find_kernel_cause(graph_, *groups[index].anomalies.front());
        if (!cause.empty() && finding.cause != Cause::runtime) cause.pop_back();  // the remedy is for a kernel
        append(finding.diagnostics.evidence, std::move(cause));
        if (observer() != nullptr) record_faults(groups[index].anomalies, finding);
        add_anomaly_reproducer(state_, finding, *groups[index].anomalies.front());
        state_.report.findings.push_back(std::move(finding));
      }
    }
  }

  // NaN that the graph defines, as in a fully masked attention row, leaves an output verified if the device returns the
  // same NaN elements and most elements are numbers.
  bool are_nan_outputs_verified() const {
    return state_.report.outputs.size() == state_.exact.size() &&
           std::ranges::all_of(state_.report.outputs, [](const TensorComparison& output) {
             return output.statistics.unequal_nonfinite == 0 &&
                    static_cast<double>(output.statistics.expected_nans) <=
                        kMajorityFraction * static_cast<double>(output.statistics.count);
           });
  }

  // Error from the declared formats is not attributed to the device, but an overflow that occurs in both the simulation
  // and the device is reported.
  void assess_model_precision() {
    const std::vector<double> errors = compute_output_errors(state_.exact, declared_run_->outputs);
    append(are_nan_outputs_verified() ? state_.report.diagnostics.notes : state_.report.diagnostics.unchecked,
           describe_nans(graph_, state_.exact));
    state_.report.model_error = get_max_error(errors);
    const bool is_device_correct = state_.report.findings.empty();
    std::vector<double> limits = compute_error_limits(state_.rounding_errors);
    // The estimate has no range limits. Where it accounts for most of an error, the range is not the cause.
    for (size_t index = 0; index < limits.size(); ++index) {
      if (std::isfinite(state_.rounding_errors[index]))
        limits[index] = std::max(limits[index], state_.rounding_errors[index] / kMajorityFraction);
    }
    if (is_device_correct && exceeds_limits(errors, limits) &&
        state_.compute_observed_error() >= get_max_error(errors) / kNoiseMargin) {
      std::vector<NodeLog> logs = declared_run_->logs;
      for (NodeId id = 0; id < std::ssize(logs); ++id) {
        if (graph_.nodes[id].has_trait(kQuantises)) logs[id] = {};  // saturation is part of the quantisation loss
      }
      state_.report.findings = find_range_errors(state_.instance, {}, state_.exact, logs, limits);
      if (!state_.report.findings.empty())
        state_.report.diagnostics.notes.push_back(diagnostics::kReproducedBySimulation());
    }
    if (state_.capture.verification.roundoff > 0)
      return;  // the declared formats do not predict this device's rounding error
    for (size_t index = 0; index < compared_indices_.size(); ++index) {
      if (std::isfinite(state_.rounding_errors[compared_indices_[index]]))
        state_.report.outputs[index].rounding_floor = state_.rounding_errors[compared_indices_[index]];
    }
    state_.report.error_shares = compute_error_contributions(graph_, declared_run_->logs, 0);
    if (is_device_correct) state_.report.layer_shares = rank_quantised_layers(state_.instance, {}, state_.exact);
  }

  void assess_runtime_precision() {
    if (!state_.report.findings.empty()) return;
    const double declared_error = get_max_error(compute_output_errors(state_.exact, declared_run_->outputs));
    if (std::optional<Finding> finding = find_runtime_precision_loss(state_, declared_error, describe_device()))
      state_.report.findings.push_back(*std::move(finding));
  }

  RuntimeCheckState state_;
  const Graph& graph_;
  std::optional<DeclaredRun> declared_run_;
  std::vector<size_t> compared_indices_;  // for each of the report's outputs, its index in the graph's outputs
};

}  // namespace

Diagnostic describe_device(const RuntimeCheckOptions& options) {
  if (options.runtime != nullptr) return diagnostics::kDeviceRuntime();
  return options.trace->is_reference ? diagnostics::kDeviceReferenceTrace() : diagnostics::kDeviceTrace();
}

RuntimeCheckResult check_runtime_or_trace(const ModelInstance& instance, std::span<const NamedTensor> trace_tensors,
                                          const RuntimeCheckOptions& options) {
  if (std::ranges::any_of(instance.graph.nodes, [](const Node& node) { return node.random_stream.has_value(); }))
    return check_with_fixed_draws(instance, trace_tensors, options);
  return RuntimeChecker(instance, options).run(trace_tensors);
}

}  // namespace tensorblame
