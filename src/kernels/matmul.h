#pragma once

#include "tensor/tensor.h"

namespace tensorblame {

// The type in which products are computed and accumulated.
enum class Accumulator : uint8_t {
  f64,
  f32,
  f16,  // sequential, rounding after each term; on overflow, returns the first out-of-range partial sum
  f16_any_range,
};

// Computes NumPy's matmul plus `bias`, which broadcasts to the result. Operands of any storage and strides are widened
// one panel at a time. Integer operands give exact integer results. The result has the type of `a`.
Tensor matmul(const Tensor& a, const Tensor& b, Accumulator accumulator, const Tensor& bias = {});

}  // namespace tensorblame
