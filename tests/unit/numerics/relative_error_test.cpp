#include "numerics/relative_error.h"

#include <gtest/gtest.h>

#include <cmath>
#include <vector>

#include "kernels/convert.h"
#include "kernels/statistics.h"
#include "test_tensors.h"

namespace tensorblame {
namespace {

TEST(RelativeError, IsRatioOfL2Norms) {
  EXPECT_DOUBLE_EQ(compute_relative_error(make_vector({3, 4}), make_vector({3, 5})), 0.2);
}

TEST(RelativeError, IsInfiniteForIncomparableTensors) {
  EXPECT_EQ(compute_relative_error(make_vector({3, 4}), make_vector({3})), HUGE_VAL);
  EXPECT_EQ(compute_relative_error(make_vector({3, 4}), make_vector({3, NAN})), HUGE_VAL);
}

TEST(RelativeError, IsUnequalFractionForIntegers) {
  EXPECT_EQ(compute_relative_error(as_ints(make_vector({1, 2, 3, 4})), as_ints(make_vector({1, 2, 3, 9}))), 0.25);
}

TEST(RelativeError, IsComputedForEachOutput) {
  const std::vector<Tensor> expected = {make_vector({2}), make_vector({4})};
  EXPECT_EQ(compute_output_errors(expected, {make_vector({3}), make_vector({5})}), (std::vector{0.5, 0.25}));
  EXPECT_EQ(compute_output_errors(expected, {make_vector({3}), Tensor()}), (std::vector{0.5, HUGE_VAL}));
}

TEST(RelativeError, MaximumOfNoErrorsIsZero) {
  EXPECT_EQ(get_max_error({}), 0);
  EXPECT_EQ(get_max_error({0.1, 0.3, 0.2}), 0.3);
}

TEST(RelativeError, DeviationIncludesScaledError) {
  const OutputDeviation deviation = compute_deviation(make_vector({1}), make_vector({3}));
  EXPECT_DOUBLE_EQ(deviation.relative, 2);
  EXPECT_DOUBLE_EQ(deviation.scaled, 2.0 / (3 + 1));
}

TEST(RelativeError, RequiredToleranceIsInfiniteForNan) {
  EXPECT_DOUBLE_EQ(compute_required_tolerance(compute_statistics(make_vector({3}), make_vector({4}))), 1.0 / (1 + 3));
  EXPECT_EQ(compute_required_tolerance(compute_statistics(make_vector({3}), make_vector({NAN}))), HUGE_VAL);
}

TEST(RelativeError, AbsoluteDifferenceHandlesNonfiniteValues) {
  EXPECT_EQ(compute_abs_difference(1, 3), 2);
  EXPECT_EQ(compute_abs_difference(HUGE_VAL, HUGE_VAL), 0);
  EXPECT_EQ(compute_abs_difference(NAN, NAN), 0);
  EXPECT_EQ(compute_abs_difference(1, NAN), HUGE_VAL);
}

}  // namespace
}  // namespace tensorblame
