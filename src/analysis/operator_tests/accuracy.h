#pragma once

#include <optional>
#include <span>
#include <tuple>

#include "graph/operator_test_case.h"
#include "tensorblame/ops.h"

// Evaluates the accuracy of one node's outputs. Exceptions from executing the node propagate to the caller.
namespace tensorblame {

struct OutputEvaluation {
  AccuracyResult accuracy;
  size_t output_index = 0;  // index of the least accurate output, which `expected` and `observed` refer to
  Tensor expected;
  Tensor observed;
  double roundoff = 0;  // nonzero if the outputs indicate a narrower format than declared
};

// Returns a sort key that orders verdicts by ascending severity.
inline auto get_verdict_severity(Verdict verdict) {
  return std::tuple(verdict == Verdict::defect, verdict == Verdict::precision, verdict);
}

// Evaluates the error that the declared types cause.
OutputEvaluation evaluate_declared_precision(const OperatorTestCase& test_case);

// Compares `observed` with exact outputs. `roundoff` is the unit roundoff of a narrower format that the runtime uses,
// or zero.
OutputEvaluation evaluate_observed_outputs(const OperatorTestCase& test_case, std::span<const Tensor> observed,
                                           double roundoff);

// Returns whether the test passed with a significant error but too few elements to distinguish bias from rounding.
bool needs_bias_test(const OutputEvaluation& evaluation);

// Describes a scale or offset error in the combined `evaluations` of one node, if there is one.
std::optional<Diagnostics> find_common_bias(std::span<const OutputEvaluation> evaluations);

}  // namespace tensorblame
