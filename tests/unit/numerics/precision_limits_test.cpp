#include "numerics/precision_limits.h"

#include <gtest/gtest.h>

#include <cmath>
#include <vector>

namespace tensorblame {
namespace {

TEST(PrecisionLimits, ErrorAboveTenEstimatesIsUnexplained) {
  EXPECT_FALSE(has_unexplained_error({0.0099, 0}, {0.001, 0}));
  EXPECT_TRUE(has_unexplained_error({0.0101, 0}, {0.001, 0}));
  EXPECT_FALSE(has_unexplained_error({0.0009}, {0}));
}

TEST(PrecisionLimits, AmplificationLosesFourBits) {
  EXPECT_FALSE(is_amplified_error(0.001, 0.0159, 0.05));
  EXPECT_TRUE(is_amplified_error(0.001, 0.0161, 0.05));
}

TEST(PrecisionLimits, AmplifiedErrorIsWithinFourBitsOfModelError) {
  EXPECT_FALSE(is_amplified_error(1e-6, 0.0099, 0.16));
  EXPECT_TRUE(is_amplified_error(1e-6, 0.0101, 0.16));
  EXPECT_TRUE(is_amplified_error(1e-6, 0.1, HUGE_VAL));
}

TEST(PrecisionLimits, DefaultBudgetLeavesMarginForOtherSamples) {
  EXPECT_EQ(compute_default_budgets({0, 0.01, 1}), (std::vector{5e-4, 0.02, 0.05}));
  EXPECT_FALSE(has_unexplained_error({extrapolate_sample_error(0.049)}, {1}));
  EXPECT_TRUE(has_unexplained_error({extrapolate_sample_error(0.051)}, {1}));
}

}  // namespace
}  // namespace tensorblame
