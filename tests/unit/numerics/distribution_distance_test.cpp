#include <gtest/gtest.h>

#include "kernels/elementwise.h"
#include "kernels/random.h"
#include "numerics/distribution_test.h"

namespace tensorblame {
namespace {

TEST(DistributionDistance, SeparatesAnotherDrawFromAnotherScale) {
  constexpr int64_t kElementCount = 20000;
  RandomEngine engine(1);
  const Tensor expected = sample_approximate_normal({kElementCount}, engine);
  const Tensor observed = sample_approximate_normal({kElementCount}, engine);
  const double limit = get_distribution_distance_limit(kElementCount);
  EXPECT_LT(compute_distribution_distance(expected, observed), limit);
  EXPECT_GT(compute_distribution_distance(expected, observed * 1.5), limit);
}

TEST(DistributionDistance, LargeMeanDoesNotHideSpread) {
  RandomEngine engine(1);
  const Tensor expected = sample_approximate_normal({1000}, engine) * 0.1 + 100;
  EXPECT_GT(compute_distribution_distance(expected, expected * 0 + 100.3), get_distribution_distance_limit(1000));
}

}  // namespace
}  // namespace tensorblame
