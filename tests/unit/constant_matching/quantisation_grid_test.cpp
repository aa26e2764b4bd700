#include "analysis/constant_matching/quantisation_grid.h"

#include <gtest/gtest.h>

#include <cmath>
#include <vector>

#include "kernels/convert.h"
#include "kernels/elementwise.h"
#include "kernels/random.h"
#include "numerics/thresholds/matching.h"

namespace tensorblame {
namespace {

constexpr double kTestStep = 0.25;

// Returns a 16 x 16 matrix with values in [-10, 10].
Tensor make_test_weight() {
  return generate_tensor({16, 16}, [](int64_t index) { return 10 * std::sin(static_cast<double>(index * index + 1)); });
}

QuantisedTensor quantise_to_int8(const Tensor& weight) {
  return {apply(UnaryOp::round_even, weight / kTestStep) * kTestStep,
          Tensor::scalar(kTestStep).broadcast_to(weight.shape()), Tensor::scalar(0).broadcast_to(weight.shape()), -128,
          127};
}

TEST(QuantisationGrid, EncodingErrorIsAtMostOneStep) {
  const QuantisedTensor copy = quantise_to_int8(make_test_weight());
  EXPECT_LE(measure_step_errors(copy.decoded + 0.99 * kTestStep, copy).max_error, kMaxEncodingErrorInSteps);
  EXPECT_GT(measure_step_errors(copy.decoded + 1.01 * kTestStep, copy).max_error, kMaxEncodingErrorInSteps);
}

TEST(QuantisationGrid, NearestRoundingErrorIsAtMostHalfStep) {
  const QuantisedTensor copy = quantise_to_int8(make_test_weight());
  EXPECT_TRUE(measure_step_errors(copy.decoded + 0.49 * kTestStep, copy).has_nearest_rounding);
  EXPECT_FALSE(measure_step_errors(copy.decoded + 0.51 * kTestStep, copy).has_nearest_rounding);
}

TEST(QuantisationGrid, ClippedElementsHaveNoErrorAfterClipping) {
  QuantisedTensor copy = quantise_to_int8(clamp(make_test_weight(), -32, 8));
  copy.max_level = 8 / kTestStep;
  const StepErrors errors = measure_step_errors(make_test_weight(), copy);
  EXPECT_GT(errors.max_error, kMaxEncodingErrorInSteps);
  EXPECT_LE(errors.max_error_after_clipping, kNearestRoundingErrorInSteps);
}

TEST(QuantisationGrid, SolvesScaleFactorOnlyForOriginal) {
  const Tensor weight = make_test_weight();
  const QuantisedTensor copy = quantise_to_int8(weight * 1.5);
  const RescaledWeight solution = solve_scale_factors(weight, copy, std::nullopt).value_or(RescaledWeight{weight});
  EXPECT_LT(solution.relative_uncertainty, 1e-3);
  EXPECT_NEAR(to_floats(solution.weight / weight).front(), 1.5, 1.5 * solution.relative_uncertainty);
  EXPECT_FALSE(solve_scale_factors(weight.swap_axes(0, 1), copy, std::nullopt));
}

}  // namespace
}  // namespace tensorblame
