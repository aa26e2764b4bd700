#include "kernels/simd/map.h"

#include <cmath>
#include <stdexcept>

#include "kernels/simd/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/simd/map.cpp"
#include <hwy/foreach_target.h>

#include "kernels/simd/math-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tensorblame::simd::HWY_NAMESPACE {
namespace {

template <class Function>
HWY_NOINLINE HWY_FLATTEN void map_vectors(const double* x, int64_t count, double* out, Function function) {
  for_each_vector(count, [&](auto chunk) HWY_ATTR { chunk.store(function(chunk.load(x)), out); });
}

template <class Out, class Function>
HWY_NOINLINE HWY_FLATTEN void map_vectors(const double* a, const double* b, int64_t count, Out* out,
                                          Function function) {
  for_each_vector(count, [&](auto chunk) HWY_ATTR { chunk.store(function(chunk.load(a), chunk.load(b)), out); });
}

HWY_INLINE Doubles sign(Doubles x) {
  return hn::IfThenElse(hn::Gt(hn::Abs(x), splat(0)), hn::CopySign(splat(1), x), x + splat(0));
}

// Highway's emulated rounding functions lose the sign of zero and, in old releases, round twice near a half.
HWY_INLINE Doubles round_even(Doubles x) {
  const Doubles magnitude = hn::Abs(x);
  return hn::IfThenElse(hn::Lt(magnitude, splat(0x1p52)), hn::CopySign(magnitude + splat(0x1p52) - splat(0x1p52), x),
                        x);
}

HWY_INLINE Doubles floor(Doubles x) {
  const Doubles nearest_integer = round_even(x);
  return hn::IfThenElse(hn::Gt(nearest_integer, x), nearest_integer - splat(1), nearest_integer);
}

void apply_unary(UnaryOp function, const double* x, int64_t count, double* out) {
  const auto apply_vectorised = [&](auto operation) HWY_ATTR { map_vectors(x, count, out, operation); };
  const auto apply_scalar = [&](double (*operation)(double)) HWY_ATTR { std::transform(x, x + count, out, operation); };
  const auto has_small_angles = [&]() HWY_ATTR {
    bool are_small = true;
    for_each_vector(count, [&](auto chunk) HWY_ATTR {
      are_small &= all_true(hn::Le(hn::Abs(chunk.load(x)), splat(kMaxSineArgument)));
    });
    return are_small;
  };
  switch (function) {
    case UnaryOp::negate:
      return apply_vectorised([](Doubles v) HWY_ATTR { return hn::Neg(v); });
    case UnaryOp::abs:
      return apply_vectorised([](Doubles v) HWY_ATTR { return hn::Abs(v); });
    case UnaryOp::sign:
      return apply_vectorised([](Doubles v) HWY_ATTR { return sign(v); });
    case UnaryOp::floor:
      return apply_vectorised([](Doubles v) HWY_ATTR { return floor(v); });
    case UnaryOp::ceil:
      return apply_vectorised([](Doubles v) HWY_ATTR { return hn::Neg(floor(hn::Neg(v))); });
    case UnaryOp::round_even:
      return apply_vectorised([](Doubles v) HWY_ATTR { return round_even(v); });
    case UnaryOp::truncate:
      return apply_vectorised([](Doubles v) HWY_ATTR { return hn::CopySign(floor(hn::Abs(v)), v); });
    case UnaryOp::sqrt:
      return apply_vectorised([](Doubles v) HWY_ATTR { return hn::Sqrt(v); });
    case UnaryOp::exp:
      return apply_vectorised([](Doubles v) HWY_ATTR { return exp(v); });
    case UnaryOp::expm1:
      return apply_vectorised([](Doubles v) HWY_ATTR { return expm1(v); });
    case UnaryOp::log:
      return apply_vectorised([](Doubles v) HWY_ATTR { return log(v); });
    case UnaryOp::log1p:
      return apply_vectorised([](Doubles v) HWY_ATTR { return log1p(v); });
    case UnaryOp::tanh:
      return apply_vectorised([](Doubles v) HWY_ATTR { return tanh(v); });
    case UnaryOp::erf:
      return apply_vectorised([](Doubles v) HWY_ATTR { return erf(v); });
    case UnaryOp::sigmoid:
      return apply_vectorised([](Doubles v) HWY_ATTR { return sigmoid(v); });
    case UnaryOp::softplus:
      return apply_vectorised([](Doubles v) HWY_ATTR { return softplus(v); });
    case UnaryOp::gelu:
      return apply_vectorised([](Doubles v) HWY_ATTR { return gelu(v); });
    case UnaryOp::gelu_tanh:
      return apply_vectorised([](Doubles v) HWY_ATTR { return gelu_tanh(v); });
    case UnaryOp::sin:
      if (!has_small_angles()) return apply_scalar(std::sin);
      return apply_vectorised([](Doubles v) HWY_ATTR { return compute_shifted_sine(v, 0); });
    case UnaryOp::cos:
      if (!has_small_angles()) return apply_scalar(std::cos);
      return apply_vectorised([](Doubles v) HWY_ATTR { return compute_shifted_sine(v, 1); });
    case UnaryOp::tan:
      return apply_scalar(std::tan);
    case UnaryOp::asin:
      return apply_scalar(std::asin);
    case UnaryOp::acos:
      return apply_scalar(std::acos);
    case UnaryOp::atan:
      return apply_scalar(std::atan);
    case UnaryOp::sinh:
      return apply_scalar(std::sinh);
    case UnaryOp::cosh:
      return apply_scalar(std::cosh);
    case UnaryOp::asinh:
      return apply_scalar(std::asinh);
    case UnaryOp::acosh:
      return apply_scalar(std::acosh);
    case UnaryOp::atanh:
      return apply_scalar(std::atanh);
    default:
      throw std::logic_error("apply_unary: function is not a floating-point operation");
  }
}

double floor_modulo(double a, double b) {
  const double remainder = std::fmod(a, b);
  if (remainder == 0) return std::copysign(0.0, b);
  return (remainder < 0) == (b < 0) ? remainder : remainder + b;
}

void apply_binary(BinaryOp function, const double* a, const double* b, int64_t count, double* out) {
  const auto apply_vectorised = [&](auto operation) HWY_ATTR { map_vectors(a, b, count, out, operation); };
  const auto apply_scalar = [&](double (*operation)(double, double))
                                HWY_ATTR { std::transform(a, a + count, b, out, operation); };
  switch (function) {
    case BinaryOp::add:
      return apply_vectorised([](Doubles u, Doubles v) HWY_ATTR { return u + v; });
    case BinaryOp::subtract:
      return apply_vectorised([](Doubles u, Doubles v) HWY_ATTR { return u - v; });
    case BinaryOp::multiply:
      return apply_vectorised([](Doubles u, Doubles v) HWY_ATTR { return u * v; });
    case BinaryOp::divide:
      return apply_vectorised([](Doubles u, Doubles v) HWY_ATTR { return u / v; });
    case BinaryOp::minimum:
      return apply_vectorised([](Doubles u, Doubles v) HWY_ATTR { return minimum(u, v); });
    case BinaryOp::maximum:
      return apply_vectorised([](Doubles u, Doubles v) HWY_ATTR { return maximum(u, v); });
    case BinaryOp::power:
      return apply_scalar(std::pow);
    case BinaryOp::floor_modulo:
      return apply_scalar(floor_modulo);
    case BinaryOp::truncate_modulo:
      return apply_scalar(std::fmod);
    default:
      throw std::logic_error("apply_binary: function is not a floating-point operation");
  }
}

HWY_INLINE Mask is_nonzero(Doubles x) { return hn::Not(hn::Eq(x, splat(0))); }

void apply_predicate(BinaryOp function, const double* a, const double* b, int64_t count, int64_t* out) {
  const auto store_masks = [&](auto operation) HWY_ATTR {
    map_vectors(a, b, count, out, [operation](Doubles u, Doubles v) HWY_ATTR {
      return hn::BitCast(hn::ScalableTag<int64_t>(),
                         hn::IfThenElseZero(hn::RebindMask(kWordTag, operation(u, v)), splat_uint64(1)));
    });
  };
  switch (function) {
    case BinaryOp::equal:
      return store_masks([](Doubles u, Doubles v) HWY_ATTR { return hn::Eq(u, v); });
    case BinaryOp::less:
      return store_masks([](Doubles u, Doubles v) HWY_ATTR { return hn::Lt(u, v); });
    case BinaryOp::less_equal:
      return store_masks([](Doubles u, Doubles v) HWY_ATTR { return hn::Le(u, v); });
    case BinaryOp::logical_and:
      return store_masks([](Doubles u, Doubles v) HWY_ATTR { return hn::And(is_nonzero(u), is_nonzero(v)); });
    case BinaryOp::logical_or:
      return store_masks([](Doubles u, Doubles v) HWY_ATTR { return hn::Or(is_nonzero(u), is_nonzero(v)); });
    case BinaryOp::logical_xor:
      return store_masks([](Doubles u, Doubles v) HWY_ATTR { return hn::Xor(is_nonzero(u), is_nonzero(v)); });
    default:
      throw std::logic_error("apply_predicate: function is not a comparison or logical operation");
  }
}

// Computes pow(x, 0.5), which differs from sqrt(x) at -0 and -infinity.
HWY_INLINE Doubles compute_half_power(Doubles x) {
  return hn::Sqrt(hn::IfThenElse(hn::Eq(x, splat(-kInfinity)), splat(kInfinity), x + splat(0)));
}

void power(const double* x, double exponent, int64_t count, double* out) {
  if (exponent == 2) return map_vectors(x, count, out, [](Doubles v) HWY_ATTR { return v * v; });
  if (exponent == 3) return map_vectors(x, count, out, [](Doubles v) HWY_ATTR { return v * v * v; });
  if (exponent == -1) return map_vectors(x, count, out, [](Doubles v) HWY_ATTR { return splat(1) / v; });
  if (exponent == 0.5) return map_vectors(x, count, out, [](Doubles v) HWY_ATTR { return compute_half_power(v); });
  if (exponent == -0.5)
    return map_vectors(x, count, out, [](Doubles v) HWY_ATTR { return splat(1) / compute_half_power(v); });
  for (int64_t i = 0; i < count; ++i) out[i] = std::pow(x[i], exponent);
}

void select(const int64_t* condition, const double* if_true, const double* if_false, int64_t count, double* out) {
  for_each_vector(count, [&](auto chunk) HWY_ATTR {
    const Mask is_false =
        hn::RebindMask(kDoubleTag, hn::Eq(hn::BitCast(kWordTag, chunk.load(condition)), splat_uint64(0)));
    chunk.store(hn::IfThenElse(is_false, chunk.load(if_false), chunk.load(if_true)), out);
  });
}

void clamp(const double* x, const ClampOptions& options, int64_t count, double* out) {
  const double shift = options.shift == 0 ? -0.0 : options.shift;  // adding -0 preserves every value, including -0
  map_vectors(x, count, out, [options, shift](Doubles v) HWY_ATTR {
    v = v * splat(options.scale) + splat(shift);
    return clamp_max(hn::IfThenElse(hn::Lt(v, splat(options.low)), splat(options.low), v), options.high);
  });
}

}  // namespace
}  // namespace tensorblame::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tensorblame::simd {

HWY_EXPORT(apply_unary);
HWY_EXPORT(apply_binary);
HWY_EXPORT(apply_predicate);
HWY_EXPORT(power);
HWY_EXPORT(select);
HWY_EXPORT(clamp);

void apply(UnaryOp function, const double* x, int64_t count, double* out) {
  HWY_DYNAMIC_DISPATCH(apply_unary)(function, x, count, out);
}
void apply(BinaryOp function, const double* a, const double* b, int64_t count, double* out) {
  HWY_DYNAMIC_DISPATCH(apply_binary)(function, a, b, count, out);
}
void apply_predicate(BinaryOp function, const double* a, const double* b, int64_t count, int64_t* out) {
  HWY_DYNAMIC_DISPATCH(apply_predicate)(function, a, b, count, out);
}
void power(const double* x, double exponent, int64_t count, double* out) {
  HWY_DYNAMIC_DISPATCH(power)(x, exponent, count, out);
}
void select(const int64_t* condition, const double* if_true, const double* if_false, int64_t count, double* out) {
  HWY_DYNAMIC_DISPATCH(select)(condition, if_true, if_false, count, out);
}
void clamp(const double* x, const ClampOptions& options, int64_t count, double* out) {
  HWY_DYNAMIC_DISPATCH(clamp)(x, options, count, out);
}

}  // namespace tensorblame::simd
#endif
