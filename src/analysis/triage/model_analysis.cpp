#include "analysis/triage/model_analysis.h"

#include <algorithm>
#include <csignal>
#include <span>
#include <utility>

#include "analysis/core/tensor_comparison.h"
#include "analysis/pipelines/compare.h"
#include "analysis/triage/diagnostics.h"
#include "analysis/triage/failure_classification.h"
#include "analysis/triage/fused_kernels.h"
#include "analysis/triage/node_kinds.h"
#include "support/vector_utils.h"

namespace tensorblame {
namespace {

using Status = RuntimeResult::Status;

// Wraps a runtime and records its whole-model outputs and first failure, which a Report only summarises.
class RecordingRuntime final : public Runtime {
 public:
  RecordingRuntime(Runtime* runtime, std::chrono::steady_clock::time_point deadline)
      : runtime_(runtime), deadline_(deadline) {}

  Runtime* get_if_enabled() { return runtime_ == nullptr ? nullptr : this; }
  std::string get_description() override { return runtime_->get_description(); }
  std::string get_precision_option(std::string_view arithmetic) override {
    return runtime_->get_precision_option(arithmetic);
  }

  RuntimeResult run_file(const Graph& model, std::span<const Tensor> inputs) override {
    RuntimeResult result = runtime_->run_file(model, inputs);
    used_fallback |= !result.fallbacks.empty();
    if (result.status != Status::succeeded && !failure) failure = result;
    record_if_failed(result);
    // A sample runs again if it is padded.
    const auto is_same_view = [](const Tensor& a, const Tensor& b) {
      return a.buffer() == b.buffer() && a.offset() == b.offset() && a.shape() == b.shape();
    };
    if (!inputs.empty() && std::ranges::equal(inputs, last_inputs_, is_same_view)) outputs.pop_back();
    last_inputs_.assign(inputs.begin(), inputs.end());
    std::vector<NamedTensor>& sample = outputs.emplace_back();
    for (size_t index = 0; index < result.outputs.size(); ++index) {
      if (result.outputs[index]) sample.push_back({model.values[model.outputs[index]].name, result.outputs[index]});
    }
    return result;
  }

  RuntimeResult run_subgraph(const Graph& subgraph, std::span<const Tensor> inputs) override {
    if (failure && std::chrono::steady_clock::now() > deadline_) {
      reached_deadline = true;
      return {failure->status == Status::timed_out ? Status::runtime_error : Status::timed_out,
              "the deadline has passed (--model-timeout)"};
    }
    RuntimeResult result = runtime_->run_subgraph(subgraph, inputs);
    record_if_failed(result);
    return result;
  }

  std::vector<std::vector<NamedTensor>> outputs;  // indexed by sample
  std::optional<RuntimeResult> failure;           // the first failed run of the whole model
  std::vector<RuntimeResult> failed_runs;         // including runs of subgraphs
  bool used_fallback = false;
  bool reached_deadline = false;

 private:
  void record_if_failed(const RuntimeResult& result) {
    if (result.status != Status::succeeded) failed_runs.push_back(result);
  }

  Runtime* runtime_;
  std::chrono::steady_clock::time_point deadline_;
  std::vector<Tensor> last_inputs_;
};

bool is_within_rounding(const Report& report) { return report.verdict <= Verdict::rounding; }

// `compare` reports tensors that contain NaN as unchecked. Here the tensors match if the NaN indices and all other
// elements are equal.
bool matches_stored_outputs(const Report& stored_comparison) {
  const auto has_nans = [](const TensorComparison& output) { return output.statistics.actual_nans > 0; };
  const auto is_equal_ignoring_nans = [](const TensorComparison& output) {
    const Statistics& statistics = output.statistics;
    return statistics.actual_nans == 0 || (statistics.max_abs_diff == 0 && statistics.actual_nans < statistics.count);
  };
  return stored_comparison.findings.empty() && std::ranges::all_of(stored_comparison.outputs, is_equal_ignoring_nans) &&
         std::ssize(stored_comparison.diagnostics.unchecked) ==
             std::ranges::count_if(stored_comparison.outputs, has_nans);
}

class ModelAnalyser {
 public:
  explicit ModelAnalyser(const ModelTask& task)
      : task_(task),
        model_(*task.model),
        options_(task.options),
        recorder_(options_.runtime, task.deadline),
        reference_recorder_(task.reference_runtime, task.deadline) {
    // The comparisons receive their tolerance through `options_.gate`.
    if (!has_tolerance_gate()) options_.gate = {task.tolerance.rtol, task.tolerance.atol};
    options_.runtime = recorder_.get_if_enabled();
    options_.reproducers = &reproducers_;
  }

  ModelAnalysis run_analysis() && {
    report_ = task_.run_pipeline(options_, reference_recorder_.get_if_enabled());
    std::optional<FailureRecord> stored_output_mismatch;
    const std::optional<Report> stored_comparison = compare_with_expected();
    count_matching_elements(stored_comparison ? *stored_comparison : report_);
    if (stored_comparison) stored_output_mismatch = reconcile_stored_outputs(*stored_comparison);

    std::vector<const Graph*> graphs = {&model_};
    if (task_.reference != nullptr) graphs.insert(graphs.begin(), task_.reference);
    const Sample sample = create_samples(graphs, options_.inputs).front();
    const std::vector<NodeKind> kinds = compute_node_kinds(model_, sample.values.back());
    const std::optional<RuntimeResult>& failure = recorder_.failure ? recorder_.failure : reference_recorder_.failure;
    model_result_.runtime = options_.trace                ? "stored outputs"
                            : options_.runtime == nullptr ? "simulated"
                                                          : report_.candidate.runtime;
    model_result_.report = std::move(report_);
    std::vector<RuntimeResult> failed_runs = recorder_.failed_runs;
    append(failed_runs, reference_recorder_.failed_runs);
    record_interruptions(failed_runs);
    std::map<std::string, NodeKind> fused_kernels;
    if (task_.options.runtime != nullptr && !failure)
      fused_kernels = find_fused_kernels(*task_.options.runtime, reproducers_);
    return classify_failures(std::move(model_result_), {.model = model_,
                                                        .kinds = kinds,
                                                        .reproducers = reproducers_,
                                                        .failure = failure ? &*failure : nullptr,
                                                        .failed_runs = failed_runs,
                                                        .trace = options_.trace ? &*options_.trace : nullptr,
                                                        .stored_output_mismatch = std::move(stored_output_mismatch),
                                                        .fused_kernels = std::move(fused_kernels)});
  }

 private:
  bool has_tolerance_gate() const { return task_.options.gate.rtol || task_.options.gate.atol; }

  void record_interruptions(std::span<const RuntimeResult> failed_runs) {
    model_result_.reached_limit = recorder_.reached_deadline || reference_recorder_.reached_deadline;
    for (const RuntimeResult& run : failed_runs) {
      model_result_.reached_limit |= run.status == Status::timed_out || run.exceeded_memory_limit;
      model_result_.was_killed |= run.signal_number == SIGKILL || run.signal_number == SIGTERM;
    }
  }

  std::optional<Report> compare_with_expected() const {
    if (!task_.expected || recorder_.failure) return std::nullopt;
    const TensorSet expected{task_.expected->source, task_.expected->samples};
    const TensorSet observed = options_.trace ? TensorSet{options_.trace->source, options_.trace->samples}
                                              : TensorSet{report_.candidate.runtime, recorder_.outputs};
    Report stored_comparison = compare_tensor_sets(expected, observed, options_.gate).report;
    if (stored_comparison.outputs.empty()) return std::nullopt;
    return stored_comparison;
  }

  void count_matching_elements(const Report& source) {
    ElementMatchCounts total_counts;
    Diagnostics gate_failures;
    for (const TensorComparison& output : source.outputs) {
      total_counts = {output.statistics.tolerance, total_counts.matching_count + output.statistics.matching,
                      total_counts.total_count + output.statistics.count};
      model_result_.required_tolerance = std::max(model_result_.required_tolerance, output.needed_tolerance);
      append(gate_failures, check_gate(output, task_.options.gate));
    }
    if (total_counts.total_count > 0) model_result_.match_counts = total_counts;
    report_.gate = task_.options.gate;
    report_.diagnostics.gate_failures = std::move(gate_failures);
  }

  // Reconciles `report_` with the stored expected outputs, which resolve an inconclusive verdict and confirm that a
  // precision loss or a NaN is intended. A mismatch between the stored and the computed outputs is always reported.
  std::optional<FailureRecord> reconcile_stored_outputs(const Report& stored_comparison) {
    if (recorder_.used_fallback) return std::nullopt;
    const bool covers_all_outputs =
        stored_comparison.outputs.size() >= model_.outputs.size() * stored_comparison.samples.size();
    const bool is_confirmed = covers_all_outputs && matches_stored_outputs(stored_comparison);
    if (report_.verdict == Verdict::defect) {
      for (Finding& finding : report_.findings) {
        if (is_confirmed) finding.diagnostics.evidence.push_back(diagnostics::kStoredOutputsMatch());
      }
      return std::nullopt;
    }
    if (is_confirmed && !is_within_rounding(report_)) {
      Diagnostics& notes = report_.diagnostics.notes;
      for (const Finding& finding : std::exchange(report_.findings, {}))
        notes.push_back(diagnostics::kFindingMatchesStoredOutputs(finding.diagnostics.summary));
      append(notes, std::exchange(report_.diagnostics.unchecked, {}));
      notes.push_back(diagnostics::kVerdictFromStoredOutputs());
      report_.verdict = is_within_rounding(stored_comparison) ? stored_comparison.verdict : Verdict::rounding;
    }
    const auto is_within_tolerance = [](const TensorComparison& output) {
      const Statistics& statistics = output.statistics;  // NaN in both tensors counts as a match
      return statistics.unequal_nonfinite == 0 && statistics.matching + statistics.actual_nans == statistics.count;
    };
    if (!report_.findings.empty() ||
        (stored_comparison.findings.empty() && std::ranges::all_of(stored_comparison.outputs, is_within_tolerance)))
      return std::nullopt;
    if (!is_within_rounding(report_)) {
      return FailureRecord{.kind = !stored_comparison.findings.empty() || is_major_mismatch(*model_result_.match_counts)
                                       ? FailureKind::major_mismatch
                                       : FailureKind::minor_mismatch,
                           .diagnostics = {.message = {diagnostics::kStoredOutputsDiffer()}}};
    }
    const Report stored_check_report =
        check(model_, {.inputs = options_.inputs, .trace = task_.expected, .assess_model_precision = false});
    if (stored_check_report.findings.empty() && stored_comparison.findings.empty()) return std::nullopt;
    const Finding& finding = stored_check_report.findings.empty() ? stored_comparison.findings.front()
                                                                  : stored_check_report.findings.front();
    report_.verdict = Verdict::inconclusive;
    const Diagnostic contradiction = diagnostics::kStoredOutputsMismatch(
        finding.diagnostics.evidence.empty() ? finding.diagnostics.summary : finding.diagnostics.evidence);
    report_.diagnostics.unchecked.push_back(contradiction);
    return FailureRecord{
        .diagnostics = {.label = {diagnostics::kLabelSuspectStoredOutputs()}, .message = {contradiction}}};
  }

  const ModelTask& task_;
  const Graph& model_;
  CheckOptions options_;
  RecordingRuntime recorder_;
  RecordingRuntime reference_recorder_;
  std::vector<Reproducer> reproducers_;
  Report report_;
  ModelResult model_result_;
};

}  // namespace

ModelAnalysis analyse_model(const ModelTask& task) { return ModelAnalyser(task).run_analysis(); }

}  // namespace tensorblame
