#include "kernels/elementwise.h"

#include <cfloat>
#include <numbers>

#include "simd_test_support.h"
#include "tensorblame/error.h"

namespace tensorblame {
namespace {

using testing::ElementsAre;
using LongDouble = long double;

ON_EVERY_TARGET(Elementwise);

const std::vector<double> kSpecialValues = {
    0,      -0.0,   1,     -1,   0.5,   -0.5,    1.5,      -2.5,    0.49999999999999994, 0x1p52 - 0.5,
    kInf,   -kInf,  kNan,  -1e4, -3e38, DBL_MAX, -DBL_MAX, DBL_MIN, DBL_TRUE_MIN,        709.78,
    709.79, -745.1, -745.2};

std::vector<double> make_full_range_inputs() {
  std::vector<double> values = kSpecialValues;
  for (const double amplitude : {1, 6, 40, 750})
    std::ranges::copy(to_floats(make_random_tensor({4000}, 1, amplitude)), std::back_inserter(values));
  int exponent = -1074;
  for (const double value : to_floats(make_random_tensor({2098}, 2))) values.push_back(std::ldexp(value, exponent++));
  return values;
}

double compute_ulp_error(double actual, LongDouble exact) {
  const auto nearest = static_cast<double>(exact);
  if (is_bitwise_equal(actual, nearest)) return 0;
  if (!std::isfinite(nearest) || !std::isfinite(actual) || actual == nearest) return kInf;
  return static_cast<double>(std::abs(actual - exact) / std::ldexp(1.0L, std::max(std::ilogb(nearest), -1022) - 52));
}

TEST_P(Elementwise, UnaryFunctionsMeetUlpBoundsOverFullRange) {
  const struct {
    UnaryOp function;
    double ulps;
    LongDouble (*exact)(LongDouble);
  } cases[] = {
      {UnaryOp::negate, 0, [](LongDouble x) { return -x; }},
      {UnaryOp::abs, 0, std::fabs},
      {UnaryOp::sign, 0, [](LongDouble x) -> LongDouble { return std::isnan(x) ? x
                                                                 : x > 0       ? 1
                                                                 : x < 0       ? -1
                                                                               : 0; }},
      {UnaryOp::floor, 0, std::floor},
      {UnaryOp::ceil, 0, std::ceil},
      {UnaryOp::round_even, 0, std::nearbyint},
      {UnaryOp::truncate, 0, std::trunc},
      {UnaryOp::sqrt, 1, std::sqrt},
      {UnaryOp::exp, 2, std::exp},
      {UnaryOp::expm1, 3, std::expm1},
      {UnaryOp::log, 2, std::log},
      {UnaryOp::log1p, 2, std::log1p},
      {UnaryOp::tanh, 4, std::tanh},
      {UnaryOp::erf, 4, std::erf},
      {UnaryOp::sigmoid, 3, [](LongDouble x) { return 1 / (1 + std::exp(-x)); }},
      {UnaryOp::softplus, 3, [](LongDouble x) { return x > 50 ? x : std::log1p(std::exp(x)); }},
      {UnaryOp::gelu, 8, [](LongDouble x) { return x / 2 * std::erfc(-x / std::sqrt(2.0L)); }},
      {UnaryOp::sin, 2, std::sin},
      {UnaryOp::cos, 2, std::cos},
      {UnaryOp::tan, 2, std::tan},
      {UnaryOp::asin, 2, std::asin},
      {UnaryOp::acos, 2, std::acos},
      {UnaryOp::atan, 2, std::atan},
      {UnaryOp::sinh, 3, std::sinh},
      {UnaryOp::cosh, 3, std::cosh},
      {UnaryOp::asinh, 3, std::asinh},
      {UnaryOp::acosh, 3, std::acosh},
      {UnaryOp::atanh, 3, std::atanh},
  };
  const std::vector<double> inputs = make_full_range_inputs();
  for (const auto& [function, ulps, exact] : cases) {
    const std::vector<double> outputs = to_floats(apply(function, make_float_tensor(inputs)));
    std::pair<double, double> worst;
    for (size_t i = 0; i < inputs.size(); ++i)
      worst = std::max(worst, {compute_ulp_error(outputs[i], exact(inputs[i])), inputs[i]});
    EXPECT_LE(worst.first, ulps) << "function " << static_cast<int>(function) << " at " << worst.second;
  }
}

TEST_P(Elementwise, GeluTanhMatchesReferenceFormula) {
  const std::vector<double> inputs = make_full_range_inputs();
  std::vector<double> expected;
  for (const LongDouble x : inputs) {
    const LongDouble inner = std::sqrt(2 / std::numbers::pi_v<LongDouble>) * (x + 0.044715L * x * x * x);
    expected.push_back(static_cast<double>(x / 2 * (1 + std::tanh(inner))));
  }
  EXPECT_TRUE(matches_values(apply(UnaryOp::gelu_tanh, make_float_tensor(inputs)), expected, 2 * DBL_EPSILON));
}

TEST_P(Elementwise, BinaryFunctionsMatchReferenceOnSpecialValues) {
  const struct {
    BinaryOp function;
    double (*exact)(double, double);
  } cases[] = {
      {BinaryOp::add, [](double a, double b) { return a + b; }},
      {BinaryOp::subtract, [](double a, double b) { return a - b; }},
      {BinaryOp::multiply, [](double a, double b) { return a * b; }},
      {BinaryOp::divide, [](double a, double b) { return a / b; }},
      {BinaryOp::power, std::pow},
      {BinaryOp::truncate_modulo, std::fmod},
      {BinaryOp::minimum, [](double a, double b) { return std::isunordered(a, b) ? kNan : std::min(a, b); }},
      {BinaryOp::maximum, [](double a, double b) { return std::isunordered(a, b) ? kNan : std::max(a, b); }},
      {BinaryOp::equal, [](double a, double b) -> double { return a == b; }},
      {BinaryOp::less, [](double a, double b) -> double { return a < b; }},
      {BinaryOp::less_equal, [](double a, double b) -> double { return a <= b; }},
      {BinaryOp::logical_and, [](double a, double b) -> double { return a != 0 && b != 0; }},
      {BinaryOp::logical_or, [](double a, double b) -> double { return a != 0 || b != 0; }},
      {BinaryOp::logical_xor, [](double a, double b) -> double { return (a != 0) != (b != 0); }},
  };
  const Tensor row = make_float_tensor(kSpecialValues);
  for (const auto& [function, exact] : cases) {
    std::vector<double> expected;
    for (const double a : kSpecialValues) {
      for (const double b : kSpecialValues) expected.push_back(exact(a, b));
    }
    EXPECT_TRUE(matches_values(apply(function, row.view_as({row.count(), 1}), row), expected))
        << static_cast<int>(function);
  }
  EXPECT_TRUE(matches_values(
      apply(BinaryOp::floor_modulo, make_float_tensor({5.5, -5.5, 5.5, 4}), make_float_tensor({2, 2, -2, 0})),
      {1.5, 0.5, -0.5, kNan}));
}

TEST_P(Elementwise, ScalarExponentMatchesStdPow) {
  const std::vector<double> inputs = make_full_range_inputs();
  for (const double exponent : {2.0, 3.0, 0.5, -1.0, -0.5, 1.7}) {
    const std::vector<double> outputs =
        to_floats(apply(BinaryOp::power, make_float_tensor(inputs), Tensor::scalar(exponent)));
    for (size_t i = 0; i < inputs.size(); ++i) {
      ASSERT_LE(compute_ulp_error(outputs[i], std::pow(LongDouble{inputs[i]}, exponent)), 2)
          << inputs[i] << " ^ " << exponent;
    }
  }
}

TEST_P(Elementwise, IntegersWrapAndUint64IsUnsigned) {
  const struct {
    BinaryOp function;
    int64_t a, b, as_signed, as_unsigned;
  } cases[] = {
      {BinaryOp::add, INT64_MAX, 1, INT64_MIN, INT64_MIN},
      {BinaryOp::subtract, INT64_MIN, 1, INT64_MAX, INT64_MAX},
      {BinaryOp::multiply, INT64_MAX, 2, -2, -2},
      {BinaryOp::divide, -7, 2, -3, INT64_MAX - 3},
      {BinaryOp::divide, INT64_MIN, -1, INT64_MIN, 0},
      {BinaryOp::truncate_modulo, -7, 4, -3, 1},
      {BinaryOp::floor_modulo, 7, -4, -1, 7},
      {BinaryOp::floor_modulo, INT64_MIN, -1, 0, INT64_MIN},
      {BinaryOp::power, 3, 39, 4052555153018976267, 4052555153018976267},
      {BinaryOp::power, -1, -3, -1, -1},
      {BinaryOp::power, 2, -1, 0, 0},
      {BinaryOp::minimum, -1, 1, -1, 1},
      {BinaryOp::maximum, -1, 1, 1, -1},
      {BinaryOp::equal, INT64_MAX, INT64_MAX - 1, 0, 0},
      {BinaryOp::less, -1, 1, 1, 0},
      {BinaryOp::less_equal, 1, -1, 0, 1},
      {BinaryOp::logical_and, 2, 4, 1, 1},
      {BinaryOp::logical_or, 0, 4, 1, 1},
      {BinaryOp::logical_xor, 2, 4, 0, 0},
      {BinaryOp::bitwise_and, 6, 3, 2, 2},
      {BinaryOp::bitwise_or, 6, 3, 7, 7},
      {BinaryOp::bitwise_xor, 6, 3, 5, 5},
      {BinaryOp::shift_left, 1, 64, 0, 0},
      {BinaryOp::shift_right, -2, 1, -1, INT64_MAX},
      {BinaryOp::shift_right, -2, 99, -1, 0},
  };
  for (const auto& [function, a, b, as_signed, as_unsigned] : cases) {
    EXPECT_EQ(to_int(apply(function, make_int_tensor({a}), make_int_tensor({b}))), as_signed)
        << static_cast<int>(function);
    EXPECT_EQ(to_int(apply(function, make_int_tensor({a}, DType::u64), make_int_tensor({b}, DType::u64))), as_unsigned)
        << static_cast<int>(function);
  }
  EXPECT_THROW(make_int_tensor({1}) / make_int_tensor({0}), Error);
  EXPECT_THAT(to_ints(apply(UnaryOp::abs, make_int_tensor({-INT64_MAX, INT64_MIN}))),
              ElementsAre(INT64_MAX, INT64_MIN));
  EXPECT_THAT(to_ints(apply(UnaryOp::sign, make_int_tensor({-9, 0, 9}))), ElementsAre(-1, 0, 1));
  EXPECT_THAT(to_ints(apply(UnaryOp::bitwise_not, make_int_tensor({1}, DType::u8))), ElementsAre(254));
}

TEST_P(Elementwise, EvaluatesPredicatesWhereAndClamp) {
  const Tensor x = make_float_tensor({-kInf, 0, 2, kNan});
  EXPECT_TRUE(matches_values(apply(UnaryOp::is_nan, x), {0, 0, 0, 1}));
  const Tensor all_false_mask = apply(UnaryOp::is_nan, make_float_tensor({kInf, -kInf}));
  EXPECT_TRUE(matches_values(all_false_mask, {0, 0}));
  EXPECT_TRUE(matches_values(where(all_false_mask, make_float_tensor({1, 2}), make_int_tensor({3})), {3, 3}));
  EXPECT_TRUE(matches_values(apply(UnaryOp::is_infinite, x), {1, 0, 0, 0}));
  EXPECT_TRUE(matches_values(apply(UnaryOp::logical_not, x), {0, 1, 0, 0}));
  EXPECT_TRUE(matches_values(where(make_int_tensor({1, 0, 0, 1}), x, Tensor::scalar(7)), {-kInf, 7, 7, kNan}));
  EXPECT_THAT(to_ints(where(make_int_tensor({1, 0}), make_int_tensor({INT64_MAX}), make_int_tensor({3}))),
              ElementsAre(INT64_MAX, 3));
  EXPECT_TRUE(matches_values(clamp(x, -1, 4, 2, 1), {-1, 1, 4, kNan}));
  EXPECT_TRUE(matches_values(clamp(x, 5, 3), {3, 3, 3, kNan}));
}

TEST_P(Elementwise, InfersResultTypeAndShape) {
  const Tensor half = Tensor::scalar(0.5, DType::f16);
  EXPECT_EQ((make_int_tensor({1}) + half).type(), DType::f16);
  EXPECT_EQ((half + make_float_tensor({1})).type(), DType::f16);
  EXPECT_EQ(apply(BinaryOp::less, half, half).type(), DType::boolean);
  EXPECT_EQ((-half).shape(), Shape{});
  EXPECT_EQ((make_random_tensor({3, 0, 1}, 1) + make_float_tensor({1, 2})).shape(), (Shape{3, 0, 2}));
  EXPECT_THROW(make_float_tensor({1, 2}) + make_float_tensor({1, 2, 3}), Error);
}

}  // namespace
}  // namespace tensorblame
