#include "analysis/operator_tests/test_runner.h"

#include <algorithm>

#include "analysis/core/diagnostics.h"
#include "analysis/core/model_instance.h"
#include "analysis/operator_tests/diagnostics.h"
#include "analysis/operator_tests/node_status.h"
#include "analysis/operator_tests/operands.h"
#include "kernels/statistics.h"
#include "numerics/error_model.h"
#include "support/error_context.h"
#include "support/vector_utils.h"
#include "tensorblame/error.h"

namespace tensorblame {
namespace {

using Status = RuntimeResult::Status;

bool has_failed(const OperatorSignature& signature) {
  const Verdict verdict = signature.accuracy.verdict;
  return verdict == Verdict::defect || verdict == Verdict::precision ||
         signature.isolated_status == IsolatedRunStatus::failed;
}

Verdict select_more_severe_verdict(Verdict a, Verdict b) { return std::ranges::max(a, b, {}, get_verdict_severity); }

AccuracyResult classify_runtime_failure(const RuntimeResult& result) {
  if (result.status == Status::runtime_error)
    return {.diagnostics = {.detail = {diagnostics::kOperatorRuntimeError(result.message)}}};
  const auto& spec = result.status == Status::crashed ? diagnostics::kOperatorCrash : diagnostics::kOperatorTimeout;
  return {.verdict = Verdict::defect, .diagnostics = {.detail = {spec(result.message)}}};
}

// Returns a tolerance between the error of a correct kernel and the observed error.
Tolerance choose_reproducer_tolerance(const Tensor& expected, const Tensor& observed) {
  const double roundoff = get_unit_roundoff(expected.type());
  if (!is_float(expected.type())) return {0, 0};
  if (observed && observed.shape() == expected.shape()) {
    const Statistics statistics = compute_statistics(expected, observed);
    for (const double rtol : {roundoff, 0.0}) {
      const Tolerance tolerance{rtol, statistics.max_abs_diff / kReproducerToleranceDivisor};
      if (statistics.unequal_nonfinite == 0 &&
          compute_statistics(expected, observed, tolerance).matching < statistics.count)
        return tolerance;
    }
  }
  constexpr double kDefaultReproducerRoundoffs = 8;  // no verdict depends on a reproducer's tolerance
  const double default_tolerance = std::max(Tolerance().rtol, kDefaultReproducerRoundoffs * roundoff);
  return {default_tolerance, default_tolerance};
}

}  // namespace

OperatorTestRunner::OperatorTestRunner(const OpsOptions& options) : options_(options) {
  if (options.runtime != nullptr) options.runtime->request_compilation_info();
}

size_t OperatorTestRunner::add_signature(const std::string& op_type, OperatorSignature signature) {
  entries_.push_back({op_type, std::move(signature)});
  return entries_.size() - 1;
}

std::vector<Tensor> OperatorTestRunner::run_test(size_t entry_index, const OperatorTestCase& test_case) {
  Entry& entry = entries_[entry_index];
  AccuracyResult& accuracy = entry.signature.accuracy;
  try {
    if (options_.runtime != nullptr) {
      run_on_runtime(entry, test_case);
    } else {
      entry.evaluation = evaluate_declared_precision(test_case);
      accuracy = entry.evaluation.accuracy;
    }
  } catch (const Error& error) {
    const bool is_executor_error =
        options_.runtime == nullptr || entry.signature.isolated_status != IsolatedRunStatus::unknown;
    if (!is_executor_error && dynamic_cast<const Unsupported*>(&error) == nullptr)
      throw;  // the runtime cannot be started
    // The report row already shows the file and the node, which are the context of an executor error.
    accuracy = {.diagnostics = {.detail = {is_executor_error
                                               ? diagnostics::kOperatorExactOutputUnavailable(get_error_reason(error))
                                               : diagnostics::kUnsupported(error.what())}}};
  }
  if (!test_case.assumptions.empty())
    accuracy.diagnostics.detail.push_back(diagnostics::kTableRowAssumption(test_case.assumptions));
  if (has_failed(entry.signature)) {
    entry.test_case = test_case;
    return entry.observed;
  }
  entry.evaluation = {};
  return std::exchange(entry.observed, {});
}

void OperatorTestRunner::run_on_runtime(Entry& entry, const OperatorTestCase& test_case) {
  RuntimeResult result = options_.runtime->run_subgraph(test_case.graph, test_case.inputs);
  if (result.status == Status::adapter_error) throw Unsupported(result.message);
  OperatorSignature& signature = entry.signature;
  if (result.status != Status::succeeded) {
    signature.isolated_status = IsolatedRunStatus::failed;
    signature.accuracy = classify_runtime_failure(result);
    return;
  }
  ++run_count_;
  if (!result.fallbacks.empty() && fallback_count_++ == 0) first_fallback_message_ = result.fallbacks.front();
  const CompilationStatus node_status = get_compilation_statuses(test_case.graph, result.compilation_info).front();
  const bool used_fallback = node_status == CompilationStatus::unconverted ||
                             node_status == CompilationStatus::fallback || !result.fallbacks.empty();
  signature.isolated_status = used_fallback ? IsolatedRunStatus::fallback : IsolatedRunStatus::succeeded;
  signature.host_copy_count = result.compilation_info.host_copy_count;
  entry.observed = std::move(result.outputs);
  entry.evaluation = evaluate_observed_outputs(test_case, entry.observed, 0);
  signature.accuracy = entry.evaluation.accuracy;
  roundoff_ = std::max(roundoff_, entry.evaluation.roundoff);
  if (needs_bias_test(entry.evaluation)) test_for_bias(entry, test_case);
}

void OperatorTestRunner::test_for_bias(Entry& entry, const OperatorTestCase& original_case) const {
  // Enough for kMinElementsForEstimate results of a scalar, even if a third of the runs are not comparable.
  constexpr int64_t kBiasTestRunCount = kMinElementsForEstimate * 3 / 2 - 1;
  RandomEngine random(options_.inputs.seed);
  std::vector<OutputEvaluation> evaluations = {entry.evaluation};
  for (int64_t run_index = 0; run_index < kBiasTestRunCount; ++run_index) {
    OperatorTestCase test_case = original_case;
    randomise_operands(test_case, random);
    const RuntimeResult result = options_.runtime->run_subgraph(test_case.graph, test_case.inputs);
    if (result.status != Status::succeeded) return;
    evaluations.push_back(evaluate_observed_outputs(test_case, result.outputs, 0));
  }
  if (std::optional<Diagnostics> bias = find_common_bias(evaluations)) {
    entry.signature.accuracy.verdict = Verdict::defect;
    entry.signature.accuracy.diagnostics.detail = *std::move(bias);
  }
}

// Re-evaluates a failed `entry` with `roundoff_`. A small output cannot reveal a narrower format, but other signatures
// can.
void OperatorTestRunner::reevaluate_with_runtime_roundoff(Entry& entry) const {
  if (roundoff_ == 0 || entry.observed.empty() || !has_failed(entry.signature)) return;
  if (roundoff_ <= get_unit_roundoff(entry.evaluation.expected.type())) return;
  AccuracyResult accuracy = evaluate_observed_outputs(entry.test_case, entry.observed, roundoff_).accuracy;
  if (accuracy.verdict != Verdict::rounding) return;
  accuracy.diagnostics.detail = {diagnostics::kOperatorMatchesNarrowerFormat()};
  entry.signature.accuracy = std::move(accuracy);
}

Reproducer OperatorTestRunner::create_reproducer(const Entry& entry) const {
  const OperatorTestCase& test_case = entry.test_case;
  const OperatorSignature& signature = entry.signature;
  Reproducer reproducer{
      .node = test_case.node().name,
      .title = {diagnostics::kOperatorSignature(entry.op_type, signature.arguments)},
      .model = test_case.graph,
      .inputs = test_case.inputs,
      .observed = entry.observed,
      .runner = options_.runtime != nullptr ? Reproducer::Runner::runtime : Reproducer::Runner::declared};
  append(reproducer.title, signature.accuracy.diagnostics.detail);
  OutputEvaluation evaluation = entry.evaluation;
  try {
    if (!evaluation.expected) evaluation = evaluate_declared_precision(test_case);
  } catch (const Error&) {
    return reproducer;  // without expected values, the reproducer passes if it runs
  }
  reproducer.expected.resize(test_case.graph.outputs.size());
  reproducer.expected[evaluation.output_index] = evaluation.expected;
  if (options_.runtime == nullptr) {
    reproducer.observed.resize(reproducer.expected.size());
    reproducer.observed[evaluation.output_index] = evaluation.observed;
  }
  reproducer.tolerance = choose_reproducer_tolerance(evaluation.expected, entry.evaluation.observed);
  return reproducer;
}

void OperatorTestRunner::finalise_report(OpsReport& report) {
  std::ranges::stable_sort(entries_, {}, &Entry::op_type);
  int64_t failure_count = 0;
  for (Entry& entry : entries_) {
    reevaluate_with_runtime_roundoff(entry);
    if (has_failed(entry.signature)) {
      entry.signature.failure_number = ++failure_count;
      if (options_.reproducers != nullptr) options_.reproducers->push_back(create_reproducer(entry));
    }
    if (report.operators.empty() || report.operators.back().op_type != entry.op_type) {
      report.operators.push_back({.op_type = entry.op_type, .verdict = Verdict::identical});
    }
    OperatorSummary& summary = report.operators.back();
    const OperatorSignature& signature = summary.signatures.emplace_back(std::move(entry.signature));
    summary.verdict = select_more_severe_verdict(summary.verdict, signature.accuracy.verdict);
    summary.converted_count += signature.compilation_status == CompilationStatus::converted ? 1 : 0;
    summary.removed_count += signature.compilation_status == CompilationStatus::removed ? 1 : 0;
    summary.fallback_count += signature.compilation_status == CompilationStatus::fallback ? 1 : 0;
    summary.score = static_cast<double>(summary.converted_count + summary.removed_count) /
                    static_cast<double>(summary.signatures.size());
  }
  Diagnostics& unchecked = report.diagnostics.unchecked;
  if (run_count_ > 0 && fallback_count_ == run_count_)
    unchecked.push_back(diagnostics::kAllSignaturesUseFallback(first_fallback_message_));
  if (entries_.empty()) unchecked.push_back(diagnostics::kNoOperatorSignatures());
  report.verdict = unchecked.empty() ? Verdict::identical : Verdict::inconclusive;
  for (const OperatorSummary& summary : report.operators)
    report.verdict = select_more_severe_verdict(report.verdict, summary.verdict);
  if (options_.runtime != nullptr) report.source.runtime = options_.runtime->get_description();
  report.seed = options_.inputs.seed;
}

}  // namespace tensorblame
