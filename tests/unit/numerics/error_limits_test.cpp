#include "numerics/error_limits.h"

#include <gtest/gtest.h>

#include <cmath>
#include <vector>

namespace tensorblame {
namespace {

TEST(ErrorLimits, AreClampedMultiplesOfRoundingError) {
  EXPECT_EQ(compute_error_limits({0, 0.01, 1}), (std::vector{1e-3, 0.04, 0.1}));
  EXPECT_EQ(compute_error_limits({0.01}, 2), std::vector{0.02});
}

TEST(ErrorLimits, AreExceededByLargerErrorOrNan) {
  EXPECT_FALSE(exceeds_limits({1, 2}, {1, 2}));
  EXPECT_TRUE(exceeds_limits({1, 3}, {1, 2}));
  EXPECT_TRUE(exceeds_limits({NAN}, {1}));
}

TEST(ErrorLimits, BudgetRatioIsFiniteMaximum) {
  EXPECT_EQ(compute_budget_ratio({1, 3}, {2, 2}), 1.5);
  EXPECT_EQ(compute_budget_ratio({HUGE_VAL}, {1}), 1e6);
}

}  // namespace
}  // namespace tensorblame
