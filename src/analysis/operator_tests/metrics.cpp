#include "analysis/operator_tests/metrics.h"

#include <algorithm>
#include <cmath>

#include "analysis/activation_matching/backward_slice.h"
#include "analysis/operator_tests/diagnostics.h"
#include "kernels/convert.h"
#include "kernels/elementwise.h"
#include "kernels/statistics.h"
#include "numerics/error_model.h"
#include "numerics/relative_error.h"
#include "numerics/tensor_reductions.h"
#include "numerics/tensor_sample.h"

namespace tensorblame {
namespace {

// Clamps mask values in `tensor`: negative infinity and the lowest finite value mask an element equally.
Tensor clamp_mask_values(const OperatorTestCase& test_case, const Tensor& expected, const Tensor& tensor) {
  if (!is_float(expected.type()) || expected.count() == 0) return tensor;
  const double lowest_value = get_dtype_info(expected.type()).lowest;
  const double min_expected = get_min_element(expected);
  const auto is_mask = [&](ValueId id) {
    return id != kNoValue && test_case.get_operand(id).count() > 0 &&
           is_mask_value(get_min_element(test_case.get_operand(id)));
  };
  if (min_expected >= lowest_value ||
      (min_expected > -kMinSentinelMagnitude && std::ranges::none_of(test_case.node().inputs, is_mask)))
    return tensor;
  return clamp(tensor, lowest_value, HUGE_VAL);
}

}  // namespace

TestCaseOutputs execute_test_case(const OperatorTestCase& test_case, PrecisionConfig::Mode mode) {
  TestCaseOutputs result;
  const RunOptions options{
      .precision_policy = [&](NodeId) { return PrecisionConfig{.mode = mode}; },
      .on_node_finished = [&](NodeId, std::span<Value>, const NodeLog& log) { result.loss = log.loss; }};
  const std::vector<Value> inputs(test_case.inputs.begin(), test_case.inputs.end());
  for (const Value& value : run_graph(test_case.graph, inputs, options)) result.outputs.push_back(flatten_value(value));
  return result;
}

AccuracyResult measure_accuracy(const OperatorTestCase& test_case, const Tensor& expected, const Tensor& observed) {
  if (expected.count() != observed.count()) return {.verdict = Verdict::rounding, .error = HUGE_VAL};
  if (expected.count() == 0) return {.verdict = Verdict::identical, .error = 0};
  const Statistics statistics = compute_statistics(clamp_mask_values(test_case, expected, expected),
                                                   clamp_mask_values(test_case, expected, observed));
  if (statistics.expected_nans == statistics.count)
    return {.diagnostics = {.detail = {diagnostics::kOperatorExactOutputNan()}}};
  const bool has_nonfinite_mismatch = statistics.unequal_nonfinite > 0;
  return {.verdict = statistics.equal == statistics.count ? Verdict::identical : Verdict::rounding,
          .error = to_relative_error(statistics, expected.storage()),
          .max_abs_diff = has_nonfinite_mismatch ? HUGE_VAL : statistics.max_abs_diff,
          .pcc = has_nonfinite_mismatch ? std::nullopt : statistics.pcc};
}

void record_range_loss(const RoundingStatistics& loss, DType type, AccuracyResult& accuracy) {
  if (accuracy.error.value_or(0) <= kMaxOutputRelativeError || loss.overflow_count + loss.underflow_count == 0) return;
  accuracy.verdict = Verdict::precision;
  accuracy.diagnostics.detail = {
      loss.overflow_count > 0
          ? diagnostics::kOperatorOverflow(get_dtype_name(type), loss.overflow_count, loss.max_abs_value)
          : diagnostics::kOperatorUnderflow(get_dtype_name(type), loss.underflow_count, *accuracy.error)};
}

}  // namespace tensorblame
