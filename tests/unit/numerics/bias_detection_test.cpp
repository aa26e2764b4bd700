#include "numerics/bias_detection.h"

#include <gtest/gtest.h>

#include "kernels/elementwise.h"
#include "test_tensors.h"

namespace tensorblame {
namespace {

TEST(BiasDetection, ThresholdIsLargerOfRoundoffsAndApproximation) {
  EXPECT_FALSE(exceeds_bias_threshold(1e-3, 0));
  EXPECT_TRUE(exceeds_bias_threshold(1.1e-3, 0));
  EXPECT_FALSE(exceeds_bias_threshold(0.022, 0.01));
  EXPECT_TRUE(exceeds_bias_threshold(0.023, 0.01));
}

TEST(BiasDetection, NeedsSixteenElements) {
  EXPECT_TRUE(is_biased(make_sequence(16), make_sequence(16) * 1.01, 0));
  EXPECT_FALSE(is_biased(make_sequence(15), make_sequence(15) * 1.01, 0));
}

TEST(BiasDetection, SystematicErrorExcludesUncorrelatedError) {
  EXPECT_NEAR(compute_systematic_error(make_sequence(4), make_sequence(4) * 1.25 + make_vector({1, -1, -1, 1})), 0.25,
              1e-12);
}

}  // namespace
}  // namespace tensorblame
