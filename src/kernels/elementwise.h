#pragma once

#include "tensor/tensor.h"

// Operands broadcast. Computation is in int64 if every operand has integer storage, otherwise in float64. The result
// has the type of the first operand, or of the second operand if only the second is a float; predicates and comparisons
// return bool.
namespace tensorblame {

enum class UnaryOp : uint8_t {
  negate,
  abs,
  sign,
  floor,
  ceil,
  round_even,
  truncate,
  sqrt,
  exp,
  expm1,
  log,
  log1p,
  sin,
  cos,
  tan,
  asin,
  acos,
  atan,
  sinh,
  cosh,
  tanh,
  asinh,
  acosh,
  atanh,
  erf,
  sigmoid,
  softplus,
  gelu,
  gelu_tanh,
  is_nan,  // if there is no NaN, the result is a broadcast scalar false
  is_infinite,
  logical_not,
  bitwise_not,
};

enum class BinaryOp : uint8_t {
  add,
  subtract,
  multiply,
  divide,  // integer division truncates, and throws on a zero divisor
  power,
  minimum,  // `minimum` and `maximum` propagate NaN
  maximum,
  floor_modulo,     // sign of the divisor
  truncate_modulo,  // sign of the dividend
  equal,
  less,
  less_equal,
  logical_and,
  logical_or,
  logical_xor,
  bitwise_and,
  bitwise_or,
  bitwise_xor,
  shift_left,
  shift_right,
};

Tensor apply(UnaryOp function, const Tensor& x);
Tensor apply(BinaryOp function, const Tensor& a, const Tensor& b);
// The result has the type of `if_true`.
Tensor where(const Tensor& condition, const Tensor& if_true, const Tensor& if_false);
// min(max(x * scale + shift, low), high) in one pass, in float64. NaN stays NaN.
Tensor clamp(const Tensor& x, double low, double high, double scale = 1, double shift = 0);

inline Tensor operator-(const Tensor& x) { return apply(UnaryOp::negate, x); }
inline Tensor operator+(const Tensor& a, const Tensor& b) { return apply(BinaryOp::add, a, b); }
inline Tensor operator-(const Tensor& a, const Tensor& b) { return apply(BinaryOp::subtract, a, b); }
inline Tensor operator*(const Tensor& a, const Tensor& b) { return apply(BinaryOp::multiply, a, b); }
inline Tensor operator/(const Tensor& a, const Tensor& b) { return apply(BinaryOp::divide, a, b); }
inline Tensor operator+(const Tensor& a, double b) { return a + Tensor::scalar(b, a.type()); }
inline Tensor operator-(const Tensor& a, double b) { return a - Tensor::scalar(b, a.type()); }
inline Tensor operator*(const Tensor& a, double b) { return a * Tensor::scalar(b, a.type()); }
inline Tensor operator/(const Tensor& a, double b) { return a / Tensor::scalar(b, a.type()); }

}  // namespace tensorblame
