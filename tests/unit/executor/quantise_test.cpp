#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <cmath>
#include <vector>

#include "executor/operator_context.h"
#include "kernels/convert.h"

namespace tensorblame {
namespace {

using Mode = PrecisionConfig::Mode;
using testing::ElementsAre;

struct QuantisationResult {
  Tensor levels;
  NodeLog log;
};

// Quantises `values` with a scale of 0.5.
QuantisationResult quantise_values(const std::vector<double>& values, DType type, double zero_point,
                                   const PrecisionConfig& precision) {
  const Node node;
  QuantisationResult result;
  OperatorContext context(node, {}, precision, result.log);
  result.levels = context.quantise(Tensor::from_floats(values, {std::ssize(values)}, DType::f32),
                                   Tensor::scalar(0.5, DType::f32), Tensor::scalar(zero_point, type), type);
  return result;
}

TEST(Quantise, RoundsTiesToEvenAndCountsOverflowBeyondOneStep) {
  const QuantisationResult result =
      quantise_values({0.25, 0.75, 59, 100, -70}, DType::i8, 10, {.mode = Mode::declared});
  EXPECT_THAT(to_ints(result.levels), ElementsAre(10, 12, 127, 127, -128));
  EXPECT_EQ(result.levels.storage(), DType::i64);
  EXPECT_EQ(result.log.rounded_to, DType::i8);
  EXPECT_EQ(result.log.loss.overflow_count, 2);
  EXPECT_EQ(result.log.loss.max_abs_value, 100);
  EXPECT_EQ(result.log.loss.error_square_sum, 0.25 * 0.25 + 0.25 * 0.25 + 0.5 * 0.5);
  EXPECT_EQ(result.log.clamp_range->low, -69);
  EXPECT_EQ(result.log.clamp_range->high, 58.5);
}

TEST(Quantise, NeitherRoundsNorSaturatesOutsideDeclaredMode) {
  for (const Mode mode : {Mode::exact, Mode::float32}) {
    const QuantisationResult result = quantise_values({0.25, 100, -70}, DType::i8, 10, {.mode = mode});
    EXPECT_THAT(to_floats(result.levels), ElementsAre(10.5, 210, -130));
    EXPECT_EQ(result.levels.type(), DType::i8);
    EXPECT_FALSE(result.log.rounded_to);
  }
}

TEST(Quantise, ActivationRangeAppliesInEveryModeWithoutOverflow) {
  for (const Mode mode : {Mode::exact, Mode::declared}) {
    const QuantisationResult implicit_range = quantise_values({-9, 7}, DType::u8, 0, {.mode = mode});
    EXPECT_THAT(to_floats(implicit_range.levels), ElementsAre(0, 14));
    const QuantisationResult explicit_range =
        quantise_values({-9, 700}, DType::u8, 0, {.mode = mode, .activation_range = Interval{0, 6}});
    EXPECT_THAT(to_floats(explicit_range.levels), ElementsAre(0, 12));
    EXPECT_EQ(implicit_range.log.loss.overflow_count + explicit_range.log.loss.overflow_count, 0);
  }
  EXPECT_THAT(to_floats(quantise_values({-9}, DType::u8, 0, {.activation_range = Interval{}}).levels),
              ElementsAre(-18));
}

TEST(Quantise, CountsOverflowWhenRangeIsUnlimited) {
  const QuantisationResult result =
      quantise_values({100.1}, DType::i4, 0, {.mode = Mode::declared, .rounding = {.limit_range = false}});
  EXPECT_THAT(to_ints(result.levels), ElementsAre(200));
  EXPECT_EQ(result.log.loss.overflow_count, 1);
}

TEST(Quantise, StochasticRoundingIsUnbiased) {
  std::vector<double> values;
  for (int step = -5000; step < 5000; ++step) values.push_back((step + 0.25) / 2);
  const Shape levels =
      to_ints(quantise_values(values, DType::i16, 0, {.mode = Mode::declared, .rounding = {.seed = 7}}).levels);
  double rounded_up_count = 0;
  for (size_t index = 0; index < values.size(); ++index) {
    const double level_offset = static_cast<double>(levels[index]) - std::floor(2 * values[index]);
    ASSERT_TRUE(level_offset == 0 || level_offset == 1);
    rounded_up_count += level_offset;
  }
  // Five standard deviations of a binomial count.
  EXPECT_NEAR(rounded_up_count, 2500, 5 * std::sqrt(10000 * 0.25 * 0.75));
}

TEST(Quantise, FloatLevelsSaturateAndUnderflow) {
  const QuantisationResult result = quantise_values({1.05, 1000, 0.001}, DType::f8e4m3fn, 0, {.mode = Mode::declared});
  EXPECT_THAT(to_floats(result.levels), ElementsAre(2, 448, 0x1p-9));
  EXPECT_EQ(result.log.loss.overflow_count, 1);
  EXPECT_EQ(result.log.loss.underflow_count, 1);
}

}  // namespace
}  // namespace tensorblame
