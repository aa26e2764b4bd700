#include "kernels/statistics.h"

#include <numeric>

#include "kernels/distance.h"
#include "kernels/elementwise.h"
#include "simd_test_support.h"
#include "tensorblame/error.h"

namespace tensorblame {
namespace {

using testing::DoubleNear;
using testing::ElementsAre;
using testing::Optional;

ON_EVERY_TARGET(Compare);

std::array<int64_t, 9> compute_reference_histogram(const std::vector<double>& values) {
  std::array<int64_t, 9> counts{};
  for (const double value : values) {
    if (value <= 1e6)
      ++counts[std::min<int64_t>(std::ranges::upper_bound(kHistogramEdges, value) - kHistogramEdges.begin() - 1, 8)];
  }
  return counts;
}

double compute_dot_product(const Tensor& a, const Tensor& b) {
  const std::vector<double> values = to_floats(a);
  return std::inner_product(values.begin(), values.end(), to_floats(b).begin(), 0.0);
}

Tensor subtract_mean(const Tensor& x) { return x - compute_dot_product(x, x * 0 + 1) / static_cast<double>(x.count()); }

TEST_P(Compare, MatchesReferenceStatistics) {
  const Shape shape = {211, 173};
  const Tensor expected = make_random_tensor(shape, 1) + 0.3;
  const Tensor actual = to_column_major(
      expected + make_random_tensor(shape, 2) * apply(UnaryOp::exp, make_random_tensor(shape, 3, 9) - 8), DType::f32);
  const Tensor abs_error = apply(UnaryOp::abs, actual - expected);
  const std::vector<double> abs_errors = to_floats(abs_error);
  const std::vector<double> relative_errors = to_floats(abs_error / (apply(UnaryOp::abs, expected) + 1e-7));
  const std::vector<double> values = to_floats(expected);
  int64_t matching_count = 0;
  double ulps = 0;
  for (size_t i = 0; i < abs_errors.size(); ++i) {
    matching_count += abs_errors[i] <= 1e-4 + 1e-2 * std::abs(values[i]) ? 1 : 0;
    ulps = std::max(ulps, std::ldexp(abs_errors[i], 23 - std::ilogb(values[i])));
  }
  const Statistics result = compute_statistics(expected, actual, {.rtol = 1e-2, .atol = 1e-4});
  EXPECT_EQ(result.matching, matching_count);
  EXPECT_EQ(result.max_ulps, ulps);
  EXPECT_EQ(result.max_abs_diff, std::ranges::max(abs_errors));
  EXPECT_EQ(result.max_rel_diff, std::ranges::max(relative_errors));
  EXPECT_EQ(result.max_mixed_diff, std::ranges::max(to_floats(abs_error / (apply(UnaryOp::abs, expected) + 1))));
  EXPECT_EQ(result.worst_index, unravel_index(std::ranges::max_element(abs_errors) - abs_errors.begin(), shape));
  EXPECT_EQ(std::abs(result.worst_actual - result.worst_expected), result.max_abs_diff);
  EXPECT_EQ(result.abs_diff_hist.counts, compute_reference_histogram(abs_errors));
  EXPECT_EQ(result.rel_diff_hist.counts, compute_reference_histogram(relative_errors));
  EXPECT_NEAR(result.mean_abs_diff, std::reduce(abs_errors.begin(), abs_errors.end()) / std::ssize(abs_errors), 1e-12);
  EXPECT_NEAR(result.relative_error,
              std::sqrt(compute_dot_product(abs_error, abs_error) / compute_dot_product(expected, expected)), 1e-12);
  EXPECT_NEAR(result.sqnr_db,
              10 * std::log10(compute_dot_product(expected, expected) / compute_dot_product(abs_error, abs_error)),
              1e-10);
  EXPECT_THAT(
      result.cosine,
      Optional(DoubleNear(compute_dot_product(expected, actual) /
                              std::sqrt(compute_dot_product(expected, expected) * compute_dot_product(actual, actual)),
                          1e-12)));
  const Tensor centred_expected = subtract_mean(expected);
  const Tensor centred_actual = subtract_mean(actual);
  EXPECT_NEAR(result.centred_error,
              std::sqrt(compute_dot_product(centred_actual - centred_expected, centred_actual - centred_expected) /
                        compute_dot_product(centred_expected, centred_expected)),
              1e-12);
  EXPECT_THAT(result.pcc, Optional(DoubleNear(compute_dot_product(centred_expected, centred_actual) /
                                                  std::sqrt(compute_dot_product(centred_expected, centred_expected) *
                                                            compute_dot_product(centred_actual, centred_actual)),
                                              1e-12)));
  set_thread_count(1);
  EXPECT_EQ(compute_statistics(expected, actual).pcc, result.pcc);
}

TEST_P(Compare, CorrelationHandlesOffsetsScalesAndConstants) {
  const Tensor expected = make_random_quarters({40001}, 1);
  const Tensor actual = expected + make_random_quarters({40001}, 2);
  const auto is_unchanged = Optional(DoubleNear(compute_statistics(expected, actual).pcc.value_or(kNan), 1e-12));
  EXPECT_THAT(compute_statistics(expected + 1e14, actual - 1e13).pcc, is_unchanged);
  EXPECT_THAT(compute_statistics(expected * 1e300, actual * 1e300).pcc, is_unchanged);
  EXPECT_THAT(compute_statistics(expected * 1e-300, actual * 1e-300).pcc, is_unchanged);
  const Tensor zero = expected * 0;
  EXPECT_EQ(compute_statistics(zero + 0.1, zero + 0.1).pcc, 1);
  EXPECT_EQ(compute_statistics(zero + 0.1, zero + 0.3).pcc, std::nullopt);
  EXPECT_EQ(compute_statistics(zero + 0.1, actual).pcc, 0);
  EXPECT_EQ(compute_statistics(zero, actual).cosine, 0);
  EXPECT_EQ(compute_statistics(zero, actual).relative_error, kInf);
  EXPECT_EQ(compute_statistics(actual, actual).sqnr_db, kInf);
}

TEST_P(Compare, CountsNonFiniteValuesSeparately) {
  const Statistics result = compute_statistics(make_float_tensor({1, -kInf, kNan, kInf, 2, 0, 0}),
                                               make_float_tensor({2, -kInf, kNan, 5, kNan, 1e6, 2e6}));
  EXPECT_THAT((Shape{result.expected_nans, result.actual_nans, result.expected_infinities, result.actual_infinities}),
              ElementsAre(1, 2, 2, 1));
  EXPECT_EQ(result.unequal_nonfinite, 2);
  EXPECT_EQ(result.equal, 2);
  EXPECT_EQ(result.matching, 1);
  EXPECT_EQ(result.max_abs_diff, 2e6);
  EXPECT_EQ(result.mean_abs_diff, (1 + 3e6) / 4);
  EXPECT_THAT(result.abs_diff_hist.counts, ElementsAre(1, 0, 0, 0, 0, 0, 0, 1, 1));
  EXPECT_EQ(result.abs_diff_hist.beyond, 4);
  EXPECT_EQ(result.worst_index, Shape{3});
}

TEST_P(Compare, HandlesLargeIntegersAndDegenerateShapes) {
  const Statistics result = compute_statistics(make_int_tensor({INT64_MAX, 4}), make_int_tensor({INT64_MAX - 3, 4}));
  EXPECT_EQ(result.equal, 1);
  EXPECT_EQ(result.max_ulps, 3);
  EXPECT_EQ(compute_statistics(make_float_tensor({}), make_float_tensor({})).relative_error, 0);
  EXPECT_EQ(compute_statistics(Tensor::scalar(1, DType::f16), Tensor::scalar(1 + 0x1p-9)).max_ulps, 2);
  EXPECT_THROW(compute_statistics(make_float_tensor({1}), make_float_tensor({1, 2})), Error);
}

TEST_P(Compare, ScalesErrorByElementMagnitude) {
  const struct {
    double expected, actual, score;
  } cases[] = {{1, 3, 0.5},  {-3, 3, 1.5}, {kNan, kNan, 0},  {kInf, kInf, 0}, {-1e4, -kInf, 1},
               {kNan, 1, 1}, {1, kInf, 1}, {kInf, -kInf, 1}, {-kInf, kNan, 1}};
  for (const auto& [expected, actual, score] : cases) {
    const Distance distance =
        compute_scaled_distance(make_float_tensor({0, 7, expected, 7}), make_float_tensor({0, 7, actual, 7}), 1);
    EXPECT_EQ(distance.max, score) << expected << " " << actual;
    EXPECT_EQ(distance.rms, score / 2);
  }
  EXPECT_EQ(compute_scaled_distance(make_float_tensor({0}), make_float_tensor({0}), 0).max, 0);
  EXPECT_EQ(compute_scaled_distance(make_float_tensor({}), make_float_tensor({}), 1).rms, 0);
}

TEST_P(Compare, FindsOneDifferentValueInAnyStorage) {
  const Tensor x = make_random_quarters({190, 201}, 1);
  for (const int64_t index : {0, 20000, 38189}) {
    std::vector<double> values = to_floats(x);
    values[index] = 3;
    const Tensor other = Tensor::from_floats(values, x.shape());
    for (const Tensor& variant :
         {x, encode_unaligned(x, DType::f64), encode_unaligned(x, DType::f16), to_column_major(x, DType::f32)}) {
      EXPECT_TRUE(has_equal_values(variant, x));
      EXPECT_TRUE(has_equal_values(variant, to_column_major(x, DType::f32)));
      EXPECT_FALSE(has_equal_values(variant, other));
      EXPECT_FALSE(has_equal_values(variant, to_column_major(other, DType::f32)));
    }
  }
  EXPECT_TRUE(has_equal_values(make_float_tensor({kNan, 0}), make_float_tensor({-kNan, -0.0})));
  EXPECT_FALSE(has_equal_values(make_int_tensor({INT64_MAX}), make_int_tensor({INT64_MAX - 1})));
  EXPECT_FALSE(has_equal_values(make_int_tensor({-1}), make_int_tensor({-1}, DType::u64)));
}

TEST_P(Compare, ComputesEncodingStatistics) {
  const EncodingStatistics result =
      check_encoding(make_float_tensor({2049, 1e-9, 1e5, -1e5, kNan, kInf, 1, 1, 0}),
                     make_float_tensor({2048, 0, kInf, -65504, kNan, kInf, 1.5, kNan, 0x1p-22}), DType::f16);
  EXPECT_EQ(result.saturated_count, 2);
  EXPECT_EQ(result.inaccurate_count, 3);
  EXPECT_DOUBLE_EQ(result.value_square_sum, 2049 * 2049 + 1);
  EXPECT_NEAR(result.error_square_sum, 1.25, 1e-12);
  const Tensor weight = make_random_tensor({100, 300}, 1);
  EXPECT_EQ(check_encoding(weight, to_column_major(weight, DType::bf16), DType::bf16).inaccurate_count, 0);
}

}  // namespace
}  // namespace tensorblame
