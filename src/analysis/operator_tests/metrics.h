#pragma once

#include "analysis/core/model_instance.h"
#include "graph/operator_test_case.h"
#include "tensorblame/ops.h"

// Executes an operator test case and computes accuracy metrics for its outputs.
namespace tensorblame {

struct TestCaseOutputs {
  Outputs outputs;
  RoundingStatistics loss;
};
TestCaseOutputs execute_test_case(const OperatorTestCase& test_case, PrecisionConfig::Mode mode);

// Returns the error metrics of `observed`, with the verdict `identical` or `rounding`.
AccuracyResult measure_accuracy(const OperatorTestCase& test_case, const Tensor& expected, const Tensor& observed);

// Sets `accuracy.verdict` to `precision` if overflow or underflow in `loss` explains a large error.
void record_range_loss(const RoundingStatistics& loss, DType type, AccuracyResult& accuracy);

}  // namespace tensorblame
