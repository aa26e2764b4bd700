#include "analysis/constant_matching/compression_detection.h"

#include <gtest/gtest.h>

#include <cmath>

#include "kernels/elementwise.h"
#include "kernels/random.h"

namespace tensorblame {
namespace {

// The four elements of each aligned run are equal, so the tensor is orthogonal to `make_alternating_signs`.
Tensor make_original(int64_t row_count = 16) {
  return generate_tensor({row_count, 16}, [](int64_t index) {
    const int64_t run_index = index / 4;
    return 10 * std::sin(static_cast<double>(run_index * run_index + 1));
  });
}

Tensor make_alternating_signs(int64_t row_count = 16) {
  return generate_tensor({row_count, 16}, [](int64_t index) { return (index + index / 16) % 2 == 0 ? 1 : -1; });
}

bool is_calibrated(double error_in_steps, double bias_in_steps = 0, int64_t row_count = 16) {
  constexpr double kStep = 0.25;
  const Tensor original = make_original(row_count);
  const Tensor copy = original + (make_alternating_signs(row_count) * error_in_steps + bias_in_steps) * kStep;
  return is_calibrated_copy(original, copy, Tensor::scalar(kStep).broadcast_to(original.shape()));
}

TEST(CompressionDetection, CalibrationErrorIsLimitedInSteps) {
  EXPECT_TRUE(is_calibrated(1.4));
  EXPECT_FALSE(is_calibrated(1.6));
}

TEST(CompressionDetection, BiasIsLesserPartOfCalibrationError) {
  EXPECT_TRUE(is_calibrated(1, 0.5));
  EXPECT_FALSE(is_calibrated(1, 0.65));
}

TEST(CompressionDetection, CalibrationTestRequiresEnoughElements) {
  EXPECT_TRUE(is_calibrated(1, 0, 4));
  EXPECT_FALSE(is_calibrated(1, 0, 3));
}

TEST(CompressionDetection, ScaleFactorIsOneWithinTolerance) {
  EXPECT_TRUE(is_noisy_copy(make_original(), make_original() * 1.009));
  EXPECT_FALSE(is_noisy_copy(make_original(), make_original() * 1.011));
}

TEST(CompressionDetection, CopyMustCorrelateWithOriginal) {
  const auto make_copy = [](double correlation) {
    return make_original() * (make_alternating_signs() * std::sqrt(1 / (correlation * correlation) - 1) + 1);
  };
  EXPECT_TRUE(fit_scale_factors(make_original(), make_copy(0.52)));
  EXPECT_FALSE(fit_scale_factors(make_original(), make_copy(0.48)));
}

}  // namespace
}  // namespace tensorblame
