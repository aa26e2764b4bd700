#include "numerics/rounding_bounds.h"

#include <gtest/gtest.h>

#include <cmath>

#include "kernels/elementwise.h"
#include "kernels/statistics.h"
#include "test_tensors.h"

namespace tensorblame {
namespace {

TEST(RoundingBounds, ValidRoundingIsWithinOneUlp) {
  EXPECT_TRUE(is_valid_rounding(1, 1 + 0x1p-10, DType::f16));
  EXPECT_FALSE(is_valid_rounding(1, 1 + 0x1p-9, DType::f16));
  EXPECT_TRUE(is_valid_rounding(1e6, 65504, DType::f16));
  EXPECT_FALSE(is_valid_rounding(1e6, -HUGE_VAL, DType::f16));
}

TEST(RoundingBounds, RoundingErrorIsWithinFewRoundoffs) {
  const auto is_rounding = [](double value) {
    const Tensor expected = make_vector({1}, DType::f16);
    const Tensor actual = make_vector({value}, DType::f16);
    return is_rounding_error(expected, actual, compute_statistics(expected, actual));
  };
  EXPECT_TRUE(is_rounding(1 + 0x1p-10));
  EXPECT_FALSE(is_rounding(1 + 0x1p-8));
}

TEST(RoundingBounds, NarrowFormatNeedsEightRepresentableValues) {
  EXPECT_TRUE(is_representable_in(make_sequence(12), DType::bf16));
  EXPECT_FALSE(is_representable_in(make_sequence(11), DType::bf16));
  EXPECT_FALSE(is_representable_in(make_sequence(12) + 0x1p-10, DType::bf16));
}

}  // namespace
}  // namespace tensorblame
