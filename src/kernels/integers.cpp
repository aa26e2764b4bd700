#include "kernels/integers.h"

#include <algorithm>
#include <utility>

#include "support/fail.h"

namespace tensorblame {
namespace {

template <class T>
bool is_minus_one(T value) {
  return std::cmp_equal(value, -1);
}

// The processor traps when the minimum signed integer is divided by -1.
template <class T>
uint64_t divide_wrapping(T a, T b) {
  if (b == 0) fail("integer division by zero (dividend {})", a);
  return is_minus_one(b) ? 0 - static_cast<uint64_t>(a) : static_cast<uint64_t>(a / b);
}

template <class T>
T truncate_modulo(T a, T b) {
  return static_cast<T>(static_cast<uint64_t>(a) - divide_wrapping(a, b) * static_cast<uint64_t>(b));
}

template <class T>
T floor_modulo(T a, T b) {
  const T remainder = truncate_modulo(a, b);
  return remainder != 0 && std::cmp_less(remainder, 0) != std::cmp_less(b, 0) ? remainder + b : remainder;
}

template <class T>
uint64_t power(T base, T exponent) {
  if (std::cmp_less(exponent, 0) && base != 1 && !is_minus_one(base)) return 0;  // the fraction, truncated
  uint64_t result = 1;
  auto square = static_cast<uint64_t>(base);
  for (auto remaining_exponent = static_cast<uint64_t>(exponent); remaining_exponent != 0;
       remaining_exponent /= 2, square *= square) {
    if (remaining_exponent % 2 != 0) result *= square;
  }
  return result;
}

template <class T>
void apply_as(BinaryOp function, const int64_t* a, const int64_t* b, int64_t count, int64_t* out) {
  using Bits = uint64_t;
  const auto apply_elementwise = [&](auto operation) {
    for (int64_t i = 0; i < count; ++i) out[i] = static_cast<int64_t>(operation(a[i], b[i]));
  };
  switch (function) {
    case BinaryOp::add:
      return apply_elementwise([](Bits u, Bits v) { return u + v; });
    case BinaryOp::subtract:
      return apply_elementwise([](Bits u, Bits v) { return u - v; });
    case BinaryOp::multiply:
      return apply_elementwise([](Bits u, Bits v) { return u * v; });
    case BinaryOp::divide:
      return apply_elementwise(divide_wrapping<T>);
    case BinaryOp::power:
      return apply_elementwise(power<T>);
    case BinaryOp::minimum:
      return apply_elementwise([](T u, T v) { return std::min(u, v); });
    case BinaryOp::maximum:
      return apply_elementwise([](T u, T v) { return std::max(u, v); });
    case BinaryOp::floor_modulo:
      return apply_elementwise(floor_modulo<T>);
    case BinaryOp::truncate_modulo:
      return apply_elementwise(truncate_modulo<T>);
    case BinaryOp::equal:
      return apply_elementwise([](T u, T v) { return u == v; });
    case BinaryOp::less:
      return apply_elementwise([](T u, T v) { return u < v; });
    case BinaryOp::less_equal:
      return apply_elementwise([](T u, T v) { return u <= v; });
    case BinaryOp::logical_and:
      return apply_elementwise([](T u, T v) { return u != 0 && v != 0; });
    case BinaryOp::logical_or:
      return apply_elementwise([](T u, T v) { return (u | v) != 0; });
    case BinaryOp::logical_xor:
      return apply_elementwise([](T u, T v) { return (u != 0) != (v != 0); });
    case BinaryOp::bitwise_and:
      return apply_elementwise([](T u, T v) { return u & v; });
    case BinaryOp::bitwise_or:
      return apply_elementwise([](T u, T v) { return u | v; });
    case BinaryOp::bitwise_xor:
      return apply_elementwise([](T u, T v) { return u ^ v; });
    case BinaryOp::shift_left:
      return apply_elementwise([](Bits u, Bits v) { return v < 64 ? u << v : 0; });
    case BinaryOp::shift_right:
      return apply_elementwise([](T u, Bits v) { return v < 64 ? u >> v : u >> 63 >> 1; });
  }
}

}  // namespace

void apply_to_ints(BinaryOp function, const int64_t* a, const int64_t* b, int64_t count, bool is_unsigned,
                   int64_t* out) {
  is_unsigned ? apply_as<uint64_t>(function, a, b, count, out) : apply_as<int64_t>(function, a, b, count, out);
}

}  // namespace tensorblame
