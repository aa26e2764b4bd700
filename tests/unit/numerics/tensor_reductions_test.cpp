#include "numerics/tensor_reductions.h"

#include <gtest/gtest.h>

#include "test_tensors.h"

namespace tensorblame {
namespace {

TEST(TensorReductions, ReduceAllElements) {
  const Tensor tensor = make_vector({1, -7, 4, 6});
  EXPECT_EQ(compute_element_mean(tensor), 1);
  EXPECT_EQ(compute_element_sum(tensor), 4);
  EXPECT_EQ(compute_max_magnitude(tensor), 7);
  EXPECT_EQ(get_min_element(tensor), -7);
  EXPECT_EQ(get_max_element(tensor), 6);
  EXPECT_EQ(compute_median_value({1, -7, 4, 6}), 4);
}

}  // namespace
}  // namespace tensorblame
