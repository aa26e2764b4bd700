#include "numerics/kernel_noise.h"

#include <gtest/gtest.h>

#include <cmath>

#include "kernels/convert.h"
#include "numerics/scaled_distance.h"
#include "test_tensors.h"

namespace tensorblame {
namespace {

Tensor make_unrounded_levels(const std::vector<double>& levels, DType type) {
  return make_vector(levels).with_type(type);
}

TEST(KernelNoise, OnlyWideFormatsAreAllowedSummationError) {
  EXPECT_EQ(get_kernel_error_allowance(0x1p-53), 0x1p-48);
  EXPECT_EQ(get_kernel_error_allowance(0x1p-24), 0x1p-19);
  EXPECT_EQ(get_kernel_error_allowance(0x1p-22), 0x1p-19);
  EXPECT_EQ(get_kernel_error_allowance(0x1p-11), 0x1p-11);
}

TEST(KernelNoise, ApproximationHasElevenAccurateBits) {
  EXPECT_TRUE(is_approximation_error({2.9e-4, 7e-3}));
  EXPECT_FALSE(is_approximation_error({3.1e-4, 7e-3}));
  EXPECT_FALSE(is_approximation_error({2.9e-4, 7.3e-3}));
}

TEST(KernelNoise, TraceToleranceFollowsRoundoffUpToTwoPercent) {
  EXPECT_EQ(get_strict_trace_tolerance(0x1p-24), 0x1p-14);
  EXPECT_EQ(get_strict_trace_tolerance(0x1p-11), 0x1p-6);
  EXPECT_EQ(get_strict_trace_tolerance(0x1p-10), 0.02);
}

TEST(KernelNoise, NoiseBoundCoversLargestElementAndNormalTail) {
  EXPECT_EQ(compute_noise_bound({1, 2}, {1, 3}).rms, 5);
  EXPECT_EQ(compute_noise_bound({1, 2}, {1, 3}).max, 26);
  EXPECT_EQ(compute_noise_bound({1, 2}, {1, 10}).max, 42);
}

TEST(KernelNoise, TiesAfterSeveralQuantisersMayDoubleStochasticError) {
  EXPECT_TRUE(is_within_bound({1.9, 5.9}, compute_tie_bound({1, 3}, true)));
  EXPECT_FALSE(is_within_bound({2.1, 5.9}, compute_tie_bound({1, 3}, true)));
  EXPECT_FALSE(is_within_bound({1.9, 6.1}, compute_tie_bound({1, 3}, true)));
}

TEST(KernelNoise, TiesAfterOneQuantiserMayCauseHalfOfStochasticError) {
  EXPECT_TRUE(is_within_bound({0.49, 3}, compute_tie_bound({1, 3}, false)));
  EXPECT_FALSE(is_within_bound({0.51, 3}, compute_tie_bound({1, 3}, false)));
}

TEST(KernelNoise, TieDistanceOfExactOperandsIsOneSixteenth) {
  const Tensor levels = make_unrounded_levels({0.2, 7.5}, DType::i8);
  EXPECT_EQ(compute_tie_distance(levels, levels), 1.0 / 16);
}

TEST(KernelNoise, TieDistanceGrowsWithNoiseOfUnsaturatedLevels) {
  const Tensor levels = make_unrounded_levels({100, 1000}, DType::i8);
  EXPECT_EQ(compute_tie_distance(levels, make_unrounded_levels({100, 1001}, DType::i8)), 1.0 / 16);
  EXPECT_EQ(compute_tie_distance(levels, make_unrounded_levels({100 + 0x1p-6, 1000}, DType::i8)), 1.0 / 8);
}

TEST(KernelNoise, OnlyElementsBetweenDifferentLimitsAreSelected) {
  const Tensor mask = find_elements_between(make_vector({2, 1, 3, 1, NAN}), make_vector({1, 2, 1, 1, 1}),
                                            make_vector({2, 1, 2, 1, 2}), 0);
  EXPECT_EQ(to_ints(mask), (std::vector<int64_t>{1, 1, 0, 0, 0}));
}

TEST(KernelNoise, DirectedErrorMustExceedThirdOfRms) {
  EXPECT_FALSE((DirectedError{.offset = 0.33, .rms = 1, .element_count = 1e6}.exceeds({})));
  EXPECT_TRUE((DirectedError{.offset = 0.34, .rms = 1, .element_count = 1e6}.exceeds({})));
}

TEST(KernelNoise, DirectedErrorMustExceedChanceAndNoise) {
  EXPECT_FALSE((DirectedError{.contraction = 1, .rms = 1, .element_count = 16}.exceeds({})));
  const DirectedError error{.contraction = 1, .rms = 1, .element_count = 17};
  EXPECT_TRUE(error.exceeds({.contraction = 0.24}));
  EXPECT_FALSE(error.exceeds({.contraction = 0.26}));
}

TEST(KernelNoise, TruncationIsContractionAndFloorIsOffset) {
  const Tensor expected = make_vector({-3, 3, NAN});
  const DirectedError truncation = measure_directed_error(expected, make_vector({-2, 2, 0}));
  EXPECT_EQ(std::pair(truncation.offset, truncation.contraction), std::pair(0.0, 1.0));
  const DirectedError floor = measure_directed_error(expected, make_vector({-4, 2, 0}));
  EXPECT_EQ(std::pair(floor.offset, floor.contraction), std::pair(1.0, 0.0));
}

TEST(KernelNoise, RuntimeDamageExceedsOnePercentAndDeclaredError) {
  EXPECT_FALSE(is_damaged_by_runtime(0.01, 0));
  EXPECT_TRUE(is_damaged_by_runtime(0.0101, 0));
  EXPECT_FALSE(is_damaged_by_runtime(0.079, 0.02));
  EXPECT_TRUE(is_damaged_by_runtime(0.081, 0.02));
}

}  // namespace
}  // namespace tensorblame
