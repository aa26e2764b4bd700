#include "analysis/operator_tests/accuracy.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "analysis/operator_tests/diagnostics.h"
#include "analysis/operator_tests/metrics.h"
#include "analysis/root_cause/diagnostics.h"
#include "analysis/runtime_verification/anomaly_description.h"
#include "analysis/runtime_verification/kernel_causes.h"
#include "analysis/runtime_verification/pair_saturation.h"
#include "analysis/runtime_verification/subgraph_extractor.h"
#include "kernels/convert.h"
#include "kernels/statistics.h"
#include "numerics/bias_detection.h"
#include "numerics/error_model.h"
#include "numerics/relative_error.h"
#include "numerics/scaled_distance.h"
#include "numerics/tensor_sample.h"
#include "support/vector_utils.h"

namespace tensorblame {
namespace {

using Mode = PrecisionConfig::Mode;

OutputEvaluation select_worst_evaluation(std::vector<OutputEvaluation> evaluations) {
  const auto get_sort_key = [](const OutputEvaluation& evaluation) {
    return std::pair(get_verdict_severity(evaluation.accuracy.verdict), evaluation.accuracy.error.value_or(0));
  };
  OutputEvaluation worst = *std::ranges::max_element(evaluations, {}, get_sort_key);
  Diagnostics& detail = worst.accuracy.diagnostics.detail;
  if (evaluations.size() > 1 && !detail.empty())
    detail.insert(detail.begin(), diagnostics::kOperatorOutputIndex(static_cast<int64_t>(worst.output_index)));
  return worst;
}

// Creates an anomaly for an error that is within the verifier's error bound.
Anomaly make_within_bound_anomaly(const Tensor& expected, const Tensor& observed) {
  const Distance error_distance = compute_distance(expected, observed);
  return {
      .expected = expected, .observed = observed, .error = error_distance, .bound = get_violated_bound(error_distance)};
}

void record_saturating_sums(AccuracyResult& accuracy) {
  accuracy.diagnostics.detail = {
      diagnostics::kOperatorNarrowerFormat({describe_narrow_format(NarrowFormat::int16_sums)})};
  if (accuracy.error.value_or(0) > kMaxUndeclaredOutputError) accuracy.verdict = Verdict::precision;
}

class AccuracyEvaluator {
 public:
  AccuracyEvaluator(const OperatorTestCase& test_case, std::span<const Tensor> observed, double roundoff)
      : test_case_(test_case),
        node_(test_case.node()),
        observed_(observed),
        // For a quantiser, the expected output is the quantised value, so quantisation error is not attributed to the
        // runtime.
        expected_(execute_test_case(test_case, node_.has_trait(kQuantises) ? Mode::declared : Mode::exact).outputs),
        roundoff_(roundoff) {}

  OutputEvaluation evaluate_outputs() {
    std::vector<OutputEvaluation> evaluations;
    Observations observations;
    std::vector<ValueId> requested_values;
    for (size_t index = 0; index < expected_.size(); ++index) {
      const OutputEvaluation& evaluation = evaluations.emplace_back(measure_output(index));
      if (evaluation.accuracy.verdict != Verdict::rounding) continue;
      requested_values.push_back(test_case_.graph.outputs[index]);
      observations[requested_values.back()] = evaluation.observed;
    }
    if (requested_values.empty()) return select_worst_evaluation(std::move(evaluations));

    for (size_t index = 0; index < test_case_.inputs.size(); ++index) {
      observations[test_case_.graph.inputs[index]] = test_case_.inputs[index];
    }
    const VerificationResult verification =
        verify_nodes(test_case_.graph, observations, requested_values, {roundoff_}, {});
    roundoff_ = verification.roundoff;
    for (OutputEvaluation& evaluation : evaluations) {
      if (evaluation.accuracy.verdict != Verdict::rounding) continue;
      const auto anomaly =
          std::ranges::find(verification.anomalies, test_case_.graph.outputs[evaluation.output_index], &Anomaly::value);
      assign_verdict(evaluation, anomaly == verification.anomalies.end() ? nullptr : &*anomaly);
    }
    OutputEvaluation worst = select_worst_evaluation(std::move(evaluations));
    worst.roundoff = roundoff_;
    return worst;
  }

 private:
  OutputEvaluation measure_output(size_t index) const {
    OutputEvaluation evaluation{.output_index = index, .expected = expected_[index], .observed = observed_[index]};
    const Tensor& expected = evaluation.expected;
    if (!evaluation.observed) {
      evaluation.accuracy.diagnostics.detail = {diagnostics::kOperatorOutputNotTensor()};
    } else if (evaluation.observed.shape() != expected.shape() &&
               (expected.count() > 1 || evaluation.observed.count() != expected.count())) {
      const Shape& shape = evaluation.observed.shape();
      evaluation.accuracy.verdict = Verdict::defect;
      evaluation.accuracy.diagnostics.detail = {diagnostics::kOutputShapeMismatch(
          {shape.begin(), shape.end()}, {expected.shape().begin(), expected.shape().end()})};
    } else {
      evaluation.observed = convert_to_tensor_type(evaluation.observed, TensorType{expected.type(), expected.shape()});
      evaluation.accuracy = measure_accuracy(test_case_, expected, evaluation.observed);
    }
    return evaluation;
  }

  void assign_verdict(OutputEvaluation& evaluation, const Anomaly* anomaly) const {
    using Kind = Anomaly::Kind;
    AccuracyResult& accuracy = evaluation.accuracy;
    Diagnostics& detail = accuracy.diagnostics.detail;
    const auto mark_as_defect = [&](const Anomaly& evidence) {
      accuracy.verdict = Verdict::defect;
      detail = describe_error(evidence);
    };
    const auto has_anomaly_kind = [&](Kind kind) { return anomaly != nullptr && anomaly->kind == kind; };
    if (has_anomaly_kind(Kind::implementation_defined)) {
      detail = {diagnostics::kOperatorImplementationDefined()};
      return;
    }
    if (has_anomaly_kind(Kind::incorrect)) {
      if (matches_pair_saturation(create_instance(test_case_.graph, test_case_.inputs, {}), *anomaly))
        return record_saturating_sums(accuracy);
      mark_as_defect(*anomaly);
      return append(detail, find_kernel_cause(test_case_.graph, *anomaly));
    }
    if (has_anomaly_kind(Kind::narrower_format))
      detail = {diagnostics::kOperatorNarrowerFormat({describe_narrow_format(anomaly->format)})};
    if (!is_float(evaluation.expected.type())) return;

    const double error = *accuracy.error;
    const double roundoff = std::max(roundoff_, get_unit_roundoff(evaluation.expected.type()));
    if (exceeds_bias_threshold(error, roundoff) && anomaly == nullptr) {
      const TestCaseOutputs declared_outputs = execute_test_case(test_case_, Mode::declared);
      if (compute_relative_error(declared_outputs.outputs[evaluation.output_index], evaluation.observed) <
              error * kMajorityFraction ||
          std::isinf(error)) {
        return record_range_loss(declared_outputs.loss, evaluation.expected.type(), accuracy);
      }
    }
    if (has_data_movement_error(evaluation, roundoff))
      return mark_as_defect(make_within_bound_anomaly(evaluation.expected, evaluation.observed));
    if (!has_anomaly_kind(Kind::approximate)) return;
    detail = {diagnostics::kOperatorApproximation(error)};
    if (error > kMaxUndeclaredOutputError && std::isfinite(error)) accuracy.verdict = Verdict::precision;
  }

  // Data movement must be exact, except for flushed subnormals and rounding to a narrower format.
  bool has_data_movement_error(const OutputEvaluation& evaluation, double roundoff) const {
    if (!node_.has_trait(kDataMovement)) return false;
    const int min_exponent = get_dtype_info(roundoff_ > 0 ? DType::f16 : evaluation.expected.type()).min_exponent;
    const Statistics statistics =
        compute_statistics(evaluation.expected, evaluation.observed,
                           {.rtol = kRoundoffsPerUlp * roundoff, .atol = std::ldexp(1, min_exponent)});
    return statistics.matching + statistics.expected_nans + statistics.expected_infinities < statistics.count;
  }

  const OperatorTestCase& test_case_;
  const Node& node_;
  std::span<const Tensor> observed_;
  Outputs expected_;
  double roundoff_;
};

}  // namespace

OutputEvaluation evaluate_declared_precision(const OperatorTestCase& test_case) {
  const Outputs exact = execute_test_case(test_case, Mode::exact).outputs;
  const TestCaseOutputs declared_outputs = execute_test_case(test_case, Mode::declared);
  std::vector<OutputEvaluation> evaluations;
  for (size_t index = 0; index < exact.size(); ++index) {
    const Tensor& result = declared_outputs.outputs[index];
    evaluations.push_back({measure_accuracy(test_case, exact[index], result), index, exact[index], result});
    record_range_loss(declared_outputs.loss, result.type(), evaluations.back().accuracy);
  }
  return select_worst_evaluation(std::move(evaluations));
}

OutputEvaluation evaluate_observed_outputs(const OperatorTestCase& test_case, std::span<const Tensor> observed,
                                           double roundoff) {
  return AccuracyEvaluator(test_case, observed, roundoff).evaluate_outputs();
}

bool needs_bias_test(const OutputEvaluation& evaluation) {
  return evaluation.accuracy.verdict == Verdict::rounding && is_float(evaluation.expected.type()) &&
         evaluation.expected.count() < kMinElementsForEstimate &&
         exceeds_bias_threshold(evaluation.accuracy.error.value_or(0),
                                std::max(evaluation.roundoff, get_unit_roundoff(evaluation.expected.type())));
}

std::optional<Diagnostics> find_common_bias(std::span<const OutputEvaluation> evaluations) {
  std::vector<double> expected;
  std::vector<double> observed;
  double roundoff = get_unit_roundoff(evaluations.front().expected.type());
  for (const OutputEvaluation& evaluation : evaluations) {
    const bool is_comparable = std::isfinite(evaluation.accuracy.error.value_or(HUGE_VAL));
    if (evaluation.output_index != evaluations.front().output_index || !is_comparable) continue;
    append(expected, to_floats(evaluation.expected));
    append(observed, to_floats(evaluation.observed));
    roundoff = std::max(roundoff, evaluation.roundoff);
  }
  const Tensor all_expected = Tensor::from_floats(expected, {std::ssize(expected)});
  const Tensor all_observed = Tensor::from_floats(observed, {std::ssize(observed)});
  if (TensorSample(all_expected).is_uniform() || !is_biased(all_expected, all_observed, roundoff)) return std::nullopt;
  Diagnostics description = {diagnostics::kOperatorBias(std::ssize(evaluations))};
  append(description, describe_error(make_within_bound_anomaly(all_expected, all_observed)));
  return description;
}

}  // namespace tensorblame
