#include "numerics/summation_error.h"

#include <gtest/gtest.h>

#include <vector>

#include "test_tensors.h"

namespace tensorblame {
namespace {

TEST(SummationError, IsZeroWithoutSummation) {
  const SummationErrorModel model({}, make_vector({1}), 1);
  EXPECT_EQ(model.estimate_error(1), 0);
  EXPECT_EQ(model.estimate_float32_error(), 0);
  EXPECT_EQ(model.estimate_systematic_error(1), 0);
}

TEST(SummationError, GrowsWithReductionLength) {
  const SummationErrorModel model({.reduction = {make_sequence(48)}}, make_vector({1}), 1);
  EXPECT_EQ(model.estimate_float32_error(), 24 * 0x1p-24);
  EXPECT_EQ(model.estimate_error(0x1p-11), 4 * 0x1p-11);
}

TEST(SummationError, SystematicErrorIsLimited) {
  const SummationErrorModel model({.reduction = {make_sequence(48)}}, make_vector({1}), 1);
  EXPECT_EQ(model.estimate_systematic_error(0x1p-9), 0x1p-7);
  EXPECT_EQ(model.estimate_systematic_error(0x1p-7), 0x1p-6);
}

TEST(SummationError, GrowsWithContractionLengthAndAmplification) {
  const SummationErrorModel model({.contraction = std::vector{make_sequence(12), make_sequence(12)}}, make_vector({1}),
                                  3);
  EXPECT_EQ(model.estimate_error(0x1p-11), 6 * 0x1p-11);
}

}  // namespace
}  // namespace tensorblame
