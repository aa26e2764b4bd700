#include "numerics/scaled_distance.h"

#include <gtest/gtest.h>

#include "test_tensors.h"

namespace tensorblame {
namespace {

TEST(ScaledDistance, IsUncorrelatedForDifferentShapes) {
  EXPECT_EQ(compute_observed_distance(make_vector({1}), make_vector({3})).max, 0.5);
  EXPECT_EQ(compute_observed_distance(make_vector({1}), make_vector({1, 1})).max, 2);
}

TEST(ScaledDistance, BoundAppliesToRmsAndMaximum) {
  EXPECT_TRUE(is_within_bound({1, 2}, {1, 2}));
  EXPECT_FALSE(is_within_bound({1, 2}, {1, 1.5}));
  EXPECT_FALSE(is_within_bound({1, 2}, get_violated_bound({1, 2})));
}

}  // namespace
}  // namespace tensorblame
