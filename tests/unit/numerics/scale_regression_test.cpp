#include "numerics/scale_regression.h"

#include <gtest/gtest.h>

#include "test_tensors.h"

namespace tensorblame {
namespace {

TEST(ScaleRegression, SquaredSumsGiveDotProduct) {
  const SquaredSums sums(make_vector({1, 2}), make_vector({3, 5}));
  EXPECT_EQ(sums.original_squares, 5);
  EXPECT_EQ(sums.copy_squares, 34);
  EXPECT_EQ(sums.error_squares, 13);
  EXPECT_EQ(sums.dot_product(), 13);
}

TEST(ScaleRegression, IntervalNarrowsWithElementCount) {
  EXPECT_EQ(compute_scale_interval_width(0.25, 4), 1.25);
  EXPECT_EQ(compute_scale_interval_width(0.25, 64), 0.5);
}

}  // namespace
}  // namespace tensorblame
