#include "numerics/tensor_sample.h"

#include <gtest/gtest.h>

#include <vector>

#include "test_tensors.h"

namespace tensorblame {
namespace {

TEST(TensorSampling, SampledErrorExcludesMaskValues) {
  EXPECT_EQ(compute_sampled_error(std::vector{4.0, -1e4}, std::vector{5.0, -1e9}), 0.25);
}

TEST(TensorSampling, ClampedErrorIsAtMostOne) {
  EXPECT_EQ(compute_clamped_error(TensorSample(make_vector({4})), TensorSample(make_vector({5}))), 0.25);
  EXPECT_EQ(compute_clamped_error(TensorSample(make_vector({4})), TensorSample(make_vector({40}))), 1);
  EXPECT_EQ(compute_clamped_error(TensorSample(make_vector({4})), TensorSample(make_vector({4, 4}))), 1);
}

}  // namespace
}  // namespace tensorblame
