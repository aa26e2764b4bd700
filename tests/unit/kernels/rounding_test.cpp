#include "kernels/rounding.h"

#include <cfloat>
#include <numeric>

#include "simd_test_support.h"

namespace tensorblame {
namespace {

using testing::ElementsAre;

ON_EVERY_TARGET(Round);

constexpr DType kSmallFloats[] = {DType::f16,    DType::bf16,       DType::f8e4m3fn, DType::f8e4m3fnuz,
                                  DType::f8e5m2, DType::f8e5m2fnuz, DType::f4e2m1};

// Returns the non-negative finite values of `type` in bit pattern order.
std::vector<double> list_representable_values(DType type) {
  const DTypeInfo& format = get_dtype_info(type);
  std::vector<double> values;
  double step = std::ldexp(1.0, format.min_exponent - format.precision + 1);
  for (double value = 0; value <= format.highest; value += step) {
    values.push_back(value);
    if (value == std::ldexp(step, format.precision)) step *= 2;
  }
  return values;
}

TEST_P(Round, EncodesAndDecodesEveryBitPattern) {
  for (const DType type : kSmallFloats) {
    const std::vector<double> values = list_representable_values(type);
    const Tensor encoded_tensor = encode_tensor(make_float_tensor(values), type);
    const int bits = get_dtype_info(type).bits;
    const DType code_type = bits == 16 ? DType::u16 : bits == 8 ? DType::u8 : DType::u4;
    std::vector<double> codes(values.size());
    std::iota(codes.begin(), codes.end(), 0);
    EXPECT_TRUE(matches_values(Tensor(code_type, encoded_tensor.shape(), encoded_tensor.buffer()), codes))
        << get_dtype_name(type);
    EXPECT_TRUE(matches_values(encoded_tensor, values)) << get_dtype_name(type);
    if (type == DType::f4e2m1) continue;
    const double overflow = get_dtype_info(type).has_infinity ? -kInf : kNan;
    EXPECT_TRUE(matches_values(encode_tensor(make_float_tensor({-1.5, kNan, -1e300, -kInf, 0, 0, 0, 0}), type),
                               {-1.5, kNan, overflow, overflow, 0, 0, 0, 0}))
        << get_dtype_name(type);
  }
}

TEST_P(Round, RoundsMidpointsToEven) {
  for (const DType type : kSmallFloats) {
    const std::vector<double> representable_values = list_representable_values(type);
    std::vector<double> inputs;
    std::vector<double> expected;
    for (size_t code = 0; code + 1 < representable_values.size(); ++code) {
      const double midpoint = (representable_values[code] + representable_values[code + 1]) / 2;
      for (const double sign : {1, -1}) {
        inputs.insert(inputs.end(),
                      {sign * std::nextafter(midpoint, 0), sign * midpoint, sign * std::nextafter(midpoint, kInf)});
        expected.insert(expected.end(),
                        {sign * representable_values[code], sign * representable_values[code + code % 2],
                         sign * representable_values[code + 1]});
      }
    }
    EXPECT_TRUE(matches_values(round_to(make_float_tensor(inputs), type), expected)) << get_dtype_name(type);
  }
}

TEST_P(Round, MatchesHardwareFloat32Conversion) {
  std::vector<double> values = to_floats(make_random_tensor({30001}, 1));
  for (size_t i = 0; i < values.size(); ++i) values[i] = std::ldexp(values[i], static_cast<int>(i % 300) - 160);
  const std::vector<double> rounded_values = to_floats(round_to(make_float_tensor(values), DType::f32));
  for (size_t i = 0; i < values.size(); ++i)
    ASSERT_TRUE(is_bitwise_equal(rounded_values[i], static_cast<float>(values[i]))) << values[i];
}

TEST_P(Round, HandlesOverflowAndUnderflow) {
  const struct {
    const char* name;
    double value;
    DType type;
    RoundingOptions options;
    double expected;
  } cases[] = {
      {"below overflow threshold", 65519.9, DType::f16, {}, 65504},
      {"at overflow threshold", -65520, DType::f16, {}, -kInf},
      {"saturation", 1e9, DType::f16, {.saturate = true}, 65504},
      {"infinity saturates", -kInf, DType::f8e5m2, {.saturate = true}, -57344},
      {"NaN does not saturate", kNan, DType::f8e4m3fn, {.saturate = true}, kNan},
      {"a NaN with every bit set", std::bit_cast<double>(~uint64_t{0}), DType::f32, {}, kNan},
      {"tie at maximum rounds down", 464, DType::f8e4m3fn, {}, 448},
      {"overflow without infinity gives NaN", 465, DType::f8e4m3fn, {}, kNan},
      {"overflow without NaN saturates", -100, DType::f4e2m1, {}, -6},
      {"underflow keeps the sign", -0x1p-25, DType::f16, {}, -0.0},
      {"underflow without negative zero", -1e-9, DType::f8e4m3fnuz, {}, 0.0},
      {"unlimited above", 0x1.0031p100, DType::f16, {.limit_range = false}, 0x1.004p100},
      {"unlimited below", 0x1.0031p-100, DType::f16, {.limit_range = false}, 0x1.004p-100},
      {"unlimited infinity", kInf, DType::f8e4m3fn, {.limit_range = false, .saturate = true}, kInf},
      {"float64 is unchanged", 1 + DBL_EPSILON, DType::f64, {.seed = 1}, 1 + DBL_EPSILON},
      {"float64 subnormal is unchanged", DBL_TRUE_MIN, DType::f64, {}, DBL_TRUE_MIN},
  };
  for (const auto& [name, value, type, options, expected] : cases)
    EXPECT_TRUE(is_bitwise_equal(round_to(value, type, options), expected)) << name;
}

TEST_P(Round, StochasticRoundingIsUnbiasedAndDeterministic) {
  constexpr int kTrialCount = 20000;
  for (const auto& [lower, step] : {std::pair{1.0, 0x1p-10}, {0x1p-23, 0x1p-24}}) {
    std::vector<double> values;
    double seed_round_up_count = 0;
    for (int i = 1; i <= kTrialCount; ++i) {
      values.push_back(lower + step * (0.25 + i * 0x1p-30));
      seed_round_up_count +=
          (round_to(lower + step / 4, DType::f16, {.seed = static_cast<uint64_t>(i)}) - lower) / step;
    }
    const std::vector<double> rounded_values = to_floats(round_to(make_float_tensor(values), DType::f16, {.seed = 7}));
    const auto round_up_count = std::ranges::count(rounded_values, lower + step);
    EXPECT_EQ(round_up_count + std::ranges::count(rounded_values, lower), kTrialCount);
    const double five_sigma = 5 * std::sqrt(kTrialCount * 0.25 * 0.75);
    EXPECT_NEAR(round_up_count, kTrialCount / 4.0, five_sigma);
    EXPECT_NEAR(seed_round_up_count, kTrialCount / 4.0, five_sigma);
    for (int i = 0; i < 100; ++i) EXPECT_EQ(round_to(-values[i], DType::f16, {.seed = 7}), -rounded_values[i]);
  }
  EXPECT_TRUE(
      matches_values(round_to(make_float_tensor(list_representable_values(DType::f16)), DType::f16, {.seed = 7}),
                     list_representable_values(DType::f16)));
}

TEST_P(Round, StochasticOverflowMatchesRoundToNearest) {
  for (uint64_t seed = 1; seed <= 50; ++seed) {
    EXPECT_EQ(round_to(-65519.0, DType::f16, {.seed = seed}), -65504);
    EXPECT_EQ(round_to(65521.0, DType::f16, {.seed = seed}), kInf);
  }
}

TEST_P(Round, ReportsRoundingStatistics) {
  for (const bool limit_range : {true, false}) {
    RoundingStatistics statistics;
    round_to(make_float_tensor({2049, -1e5, kInf, kNan, 0x1p-30, 0, 3}), DType::f16, {.limit_range = limit_range},
             &statistics);
    EXPECT_EQ(statistics.overflow_count, 1);
    EXPECT_EQ(statistics.underflow_count, 1);
    EXPECT_EQ(statistics.max_abs_value, 1e5);
    EXPECT_EQ(statistics.value_square_sum, 2049 * 2049 + 9);
    EXPECT_EQ(statistics.error_square_sum, 1);
  }
}

TEST_P(Round, RoundsInPlaceOnlyWithExclusiveOwnership) {
  Tensor owned_tensor = make_float_tensor({2049});
  const uint64_t id = owned_tensor.buffer()->id();
  EXPECT_NE(round_to(owned_tensor, DType::f16).buffer()->id(), id);
  EXPECT_TRUE(matches_values(owned_tensor, {2049}));
  EXPECT_EQ(round_to(std::move(owned_tensor), DType::f16).buffer()->id(), id);
  EXPECT_EQ(round_to(make_float_tensor({}), DType::bf16).type(), DType::bf16);
}

TEST_P(Round, WrapsIntegers) {
  EXPECT_THAT(to_ints(wrap_to(make_int_tensor({127, 128, -129}), DType::i8)), ElementsAre(127, -128, 127));
  EXPECT_THAT(to_ints(wrap_to(make_int_tensor({-1, 16}), DType::u4)), ElementsAre(15, 0));
  EXPECT_THAT(to_ints(wrap_to(make_float_tensor({-1.5, 300.7}), DType::u8)), ElementsAre(255, 44));
  EXPECT_THAT(to_ints(wrap_to(make_int_tensor({0, 256, -1}), DType::boolean)), ElementsAre(0, 1, 1));
  EXPECT_THAT(to_ints(wrap_to(make_int_tensor({1 << 15}).broadcast_to({2}), DType::i16)), ElementsAre(-32768, -32768));
  EXPECT_THAT(to_ints(wrap_to(make_float_tensor({0, 0.5, kNan}), DType::boolean)), ElementsAre(0, 1, 1));
}

}  // namespace
}  // namespace tensorblame
