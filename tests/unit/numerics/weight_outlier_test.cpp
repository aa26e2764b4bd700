#include "numerics/weight_outlier.h"

#include <gtest/gtest.h>

#include <vector>

namespace tensorblame {
namespace {

Tensor make_matrix_with_outlier(double outlier) {
  std::vector<double> values(25, 1);
  values[7] = outlier;
  return Tensor::from_floats(values, {5, 5});
}

TEST(WeightOutlier, RequiresFourTimesMedianChannelMaximum) {
  EXPECT_FALSE(find_weight_outlier(make_matrix_with_outlier(-3.9)));
  const WeightOutlier outlier = find_weight_outlier(make_matrix_with_outlier(-4.1)).value_or(WeightOutlier{});
  EXPECT_EQ(outlier.max_abs_value, 4.1);
  EXPECT_EQ(outlier.median_channel_maximum, 1);
}

}  // namespace
}  // namespace tensorblame
