#pragma once

#include <cstdint>
#include <numbers>
#include <random>

#include "tensor/tensor.h"

// Pseudo-random values that are identical on every platform.
namespace tensorblame {

// The C++ standard specifies the output of its engines, but not of its distributions.
using RandomEngine = std::mt19937_64;

// Returns a sum of four uniform samples, scaled to mean 0 and variance 1. Avoids `log` and `cos`, which differ between
// platforms.
inline double sample_approximate_normal(RandomEngine& engine) {
  const uint64_t bits = engine();
  const uint64_t sum = (bits & 0xFFFF) + (bits >> 16 & 0xFFFF) + (bits >> 32 & 0xFFFF) + (bits >> 48);
  return (static_cast<double>(sum) / 0xFFFF - 2) * std::numbers::sqrt3;
}

// Returns a float64 tensor whose element at row-major index i is `generate_element(i)`.
template <class Generator>
Tensor generate_tensor(const Shape& shape, Generator generate_element) {
  Tensor result = Tensor::allocate(DType::f64, shape);
  auto* values = result.mutable_data<double>();
  for (int64_t index = 0; index < result.count(); ++index) values[index] = static_cast<double>(generate_element(index));
  return result;
}

inline Tensor sample_approximate_normal(const Shape& shape, RandomEngine& engine) {
  return generate_tensor(shape, [&](int64_t) { return sample_approximate_normal(engine); });
}

}  // namespace tensorblame
