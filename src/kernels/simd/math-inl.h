// Highway's include guard: this file is included once per target.
#if defined(TENSORBLAME_MATH_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef TENSORBLAME_MATH_INL_H
#undef TENSORBLAME_MATH_INL_H
#else
#define TENSORBLAME_MATH_INL_H
#endif

#include <numbers>

#include "kernels/simd/lanes-inl.h"

// Elementary functions, accurate to a few ULPs over the entire float64 range.
HWY_BEFORE_NAMESPACE();
namespace tensorblame::simd::HWY_NAMESPACE {

// ln 2 in two parts. The first has 32 significant bits, so that its product with an exponent is exact.
constexpr double kLn2High = 0x1.62e42feep-1;
constexpr double kLn2Low = 0x1.a39ef35793c76p-33;
// Adding this constant rounds to an integer and stores that integer in the low significand bits.
constexpr double kRoundingBias = 0x1.8p52;

// Taylor series, each truncated where the next term is below 2^-56 of the sum on its input range.
struct TaylorCoefficients {
  std::array<double, 12> exp{};    // (e^r - 1 - r) / r^2, for |r| <= ln 2 / 2
  std::array<double, 10> atanh{};  // (atanh(s) / s - 1) / s^2 in s^2, for |s| <= 0.172
  std::array<double, 12> erf{};    // erf(x) / x in x^2, for |x| <= 0.5
  std::array<double, 8> sin{};     // (sin(r) / r - 1) / r^2 in r^2, for |r| <= pi / 4
  std::array<double, 8> cos{};     // (cos(r) - 1) / r^2 in r^2, for |r| <= pi / 4

  constexpr TaylorCoefficients() {
    double factorial = 1;
    for (int n = 0; n < 12; factorial *= ++n) {
      exp[n] = 1 / (factorial * (n + 1) * (n + 2));
      erf[n] = (n % 2 == 0 ? 2 : -2) * std::numbers::inv_sqrtpi / (factorial * (2 * n + 1));
      if (n < 10) atanh[n] = 1.0 / (2 * n + 3);
    }
    double term = 1;
    for (int n = 0; n < 8; ++n) {
      cos[n] = -term / ((2 * n + 1) * (2 * n + 2));
      sin[n] = cos[n] / (2 * n + 3);
      term = cos[n];
    }
  }
};
constexpr TaylorCoefficients kTaylorCoefficients;

// f(t) = erfc(x) e^(x^2) (x + 4), where t = (x - 4) / (x + 4), for x up to 28.
// From mpmath at 50 digits: chebyfit(f, [-1, 0.75], 22), lowest power first.
constexpr std::array<double, 22> kScaledErfc = {
    1.095995661000491,      -0.976548729080882,     0.7732087022652453,     -0.540853831313232,
    0.3308515878775732,     -0.17401093724020053,   0.07638151491851647,    -0.026370053333114825,
    0.006112055557500744,   -0.0002809589581115879, -0.0004550520850287462, 0.00017681347792436317,
    -3.637368094617784e-06, -1.88636825726794e-05,  4.699262077965546e-06,  1.4314173217233973e-06,
    -8.522279909356253e-07, -8.667466799943592e-08, 1.2738540695049036e-07, 1.0296397494415425e-08,
    -1.490396715699329e-08, -3.227131784144005e-09};

// Applies Horner's rule separately to the even and odd powers, which halves the dependency chain.
template <size_t kTermCount>
HWY_API Doubles evaluate_polynomial(Doubles x, const std::array<double, kTermCount>& coefficients) {
  static_assert(kTermCount % 2 == 0);
  const Doubles square = x * x;
  Doubles even = splat(coefficients[kTermCount - 2]);
  Doubles odd = splat(coefficients[kTermCount - 1]);
#pragma GCC unroll 16
  for (size_t power = kTermCount - 2; power > 0; power -= 2) {
    even = hn::MulAdd(even, square, splat(coefficients[power - 2]));
    odd = hn::MulAdd(odd, square, splat(coefficients[power - 1]));
  }
  return hn::MulAdd(odd, x, even);
}

// e^(x + correction) = 2^n (1 + residual). 2^n is split into two factors, because it may be out of range.
struct Exponential {
  Doubles residual;
  Doubles factor;
  Doubles second_factor;
};

HWY_API Exponential split_exp(Doubles x, Doubles correction) {
  const Doubles biased_exponent = hn::MulAdd(x, splat(std::numbers::log2e), splat(kRoundingBias + 2 * 1023));
  const Doubles n = biased_exponent - splat(kRoundingBias + 2 * 1023);
  const Doubles r = hn::NegMulAdd(n, splat(kLn2High), x) + hn::NegMulAdd(n, splat(kLn2Low), correction);
  const Uint64Vector half_exponent = hn::ShiftRight<1>(to_bits(biased_exponent));
  return {hn::MulAdd(r * r, evaluate_polynomial(r, kTaylorCoefficients.exp), r),
          from_bits(hn::ShiftLeft<52>(half_exponent)),
          from_bits(hn::ShiftLeft<52>(to_bits(biased_exponent) - half_exponent))};
}

HWY_API Doubles clamp_max(Doubles x, double limit) { return hn::IfThenElse(hn::Gt(x, splat(limit)), splat(limit), x); }

// Returns scale * e^(x + correction).
HWY_API Doubles compute_scaled_exp(Doubles scale, Doubles x, Doubles correction) {
  // Underflowing lanes are masked out of the arithmetic, because underflow is slow on many processors.
  const Mask is_underflow = hn::Lt(x, splat(-750));
  const Exponential e = split_exp(hn::IfThenZeroElse(is_underflow, clamp_max(x, 710)), correction);
  return hn::MulAdd(e.residual, scale, scale) * hn::IfThenZeroElse(is_underflow, e.factor) * e.second_factor;
}

HWY_API Doubles exp(Doubles x) { return compute_scaled_exp(splat(1), x, splat(0)); }

HWY_API Doubles expm1(Doubles x) {
  const Exponential e = split_exp(hn::Neg(clamp_max(hn::Neg(clamp_max(x, 710)), 40)), splat(0));
  const Doubles inverse = from_bits(splat_uint64(uint64_t{2 * 1023} << 52) - to_bits(e.second_factor));
  return hn::CopySign(hn::MulAdd(e.residual, e.factor, e.factor - inverse) * e.second_factor, x);
}

HWY_API Doubles tanh(Doubles x) {
  const Doubles t = expm1(splat(-2) * hn::Abs(x));
  return hn::CopySign(t / (t + splat(2)), x);
}

HWY_API Doubles sigmoid(Doubles x) {
  const Doubles e = exp(hn::Neg(hn::Abs(x)));
  return hn::IfThenElse(hn::Lt(x, splat(0)), e, splat(1)) / (splat(1) + e);
}

HWY_API Doubles log(Doubles x) {
  // x = 2^n (1 + f), with 1 + f between sqrt(1/2) and sqrt(2). Then log(1 + f) = 2 atanh(s), where s = f / (2 + f).
  const Mask is_subnormal = hn::Lt(x, splat(0x1p-1022));
  const Uint64Vector bits = to_bits(hn::IfThenElse(is_subnormal, x * splat(0x1p54), x));
  const Uint64Vector exponent = hn::ShiftRight<52>(bits + to_bits(splat(1)) - to_bits(splat(std::numbers::sqrt2 / 2)));
  const Doubles n = from_bits(exponent + to_bits(splat(kRoundingBias))) -
                    hn::IfThenElse(is_subnormal, splat(kRoundingBias + 1023 + 54), splat(kRoundingBias + 1023));
  const Doubles f = from_bits(bits - hn::ShiftLeft<52>(exponent) + to_bits(splat(1))) - splat(1);
  const Doubles s = f / (splat(2) + f);
  const Doubles correction =
      s * hn::NegMulAdd(splat(2) * s * s, evaluate_polynomial(s * s, kTaylorCoefficients.atanh), f);  // 2 s = f - s f
  const Doubles result = hn::MulAdd(n, splat(kLn2High), f + hn::MulSub(n, splat(kLn2Low), correction));
  const Doubles special_result =
      hn::IfThenElse(hn::Lt(x, splat(0)), splat(kNan), hn::IfThenElse(hn::Eq(x, splat(0)), splat(-kInfinity), x));
  return hn::IfThenElse(hn::And(hn::Gt(x, splat(0)), is_finite(x)), result, special_result);
}

HWY_API Doubles log1p(Doubles x) {
  const Doubles sum = splat(1) + x;
  const Doubles correction = (x - (sum - splat(1))) / sum;  // for the rounding of the sum
  return hn::CopySign(log(sum) + hn::IfThenElseZero(is_finite(correction), correction), x);
}

HWY_API Doubles softplus(Doubles x) {
  return hn::IfThenElseZero(hn::Gt(x, splat(0)), x) + log1p(exp(hn::Neg(hn::Abs(x))));
}

// Above this magnitude, the products in the argument reduction of `compute_shifted_sine` are inexact.
constexpr double kMaxSineArgument = 0x1p20;

// Returns sin(x + quarter_turn_count * pi / 2), for |x| <= kMaxSineArgument.
HWY_API Doubles compute_shifted_sine(Doubles x, uint64_t quarter_turn_count) {
  const Doubles biased_count = hn::MulAdd(x, splat(2 * std::numbers::inv_pi), splat(kRoundingBias));
  const Doubles n = biased_count - splat(kRoundingBias);
  Doubles r = x;
  // pi / 2 in three parts, of which the first two have 33 significant bits.
  for (const double part : {0x1.921fb544p+0, 0x1.0b4611a6p-34, 0x1.3198a2e037073p-69})
    r = hn::NegMulAdd(n, splat(part), r);
  const Doubles square = r * r;
  const Doubles sine = hn::CopySign(hn::MulAdd(r * square, evaluate_polynomial(square, kTaylorCoefficients.sin), r), r);
  const Doubles cosine = hn::MulAdd(square, evaluate_polynomial(square, kTaylorCoefficients.cos), splat(1));
  const Uint64Vector quadrant = to_bits(biased_count) + splat_uint64(quarter_turn_count);
  const Mask is_odd = hn::RebindMask(kDoubleTag, hn::TestBit(quadrant, splat_uint64(1)));
  const Uint64Vector sign_bit = hn::ShiftLeft<63>(hn::ShiftRight<1>(quadrant));
  return from_bits(hn::Xor(to_bits(hn::IfThenElse(is_odd, cosine, sine)), sign_bit));
}

// scale * erfc(x * sqrt(ratio)), for x >= 0 and a ratio of 1 or 1/2.
HWY_API Doubles compute_scaled_erfc(Doubles scale, Doubles x, double ratio) {
  const double root = ratio == 1 ? 1 : std::numbers::sqrt2 / 2;
  x = clamp_max(x, 28 / root);
  const Doubles inverse = splat(1) / hn::MulAdd(x, splat(root), splat(4));
  const Doubles t = hn::MulSub(x * splat(2 * root), inverse, splat(1));
  // The exponential amplifies any rounding error of x^2, so the high part of the square is computed exactly.
  const Doubles high = from_bits(hn::And(to_bits(x), splat_uint64(~uint64_t{0} << 27)));
  return compute_scaled_exp(scale * inverse * evaluate_polynomial(t, kScaledErfc), splat(-ratio) * high * high,
                            splat(-ratio) * (x - high) * (x + high));
}

HWY_API Doubles erf(Doubles x) {
  const Doubles large_x_result = hn::CopySign(splat(1) - compute_scaled_erfc(splat(1), clamp_max(hn::Abs(x), 6), 1), x);
  return hn::IfThenElse(hn::Lt(hn::Abs(x), splat(0.5)), x * evaluate_polynomial(x * x, kTaylorCoefficients.erf),
                        large_x_result);
}

// Both forms of GELU return NaN at -infinity, as their formulas and the runtimes do.
HWY_API Doubles gelu(Doubles x) {
  const Doubles tail = compute_scaled_erfc(splat(0.5) * clamp_max(x, 10), hn::Abs(x), 0.5);
  return hn::IfThenElse(hn::Gt(x, splat(0)), x - tail, tail);
}

HWY_API Doubles gelu_tanh(Doubles x) {
  constexpr double kScale = 2 * std::numbers::sqrt2 * std::numbers::inv_sqrtpi;  // (1 + tanh(u)) / 2 = sigmoid(2 u)
  return x * sigmoid(x * hn::MulAdd(x * x, splat(0.044715 * kScale), splat(kScale)));
}

}  // namespace tensorblame::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
