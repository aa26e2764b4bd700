#pragma once

#include <vector>

#include "tensor/tensor.h"

namespace tensorblame {

inline Tensor make_vector(const std::vector<double>& values, DType type = DType::f64) {
  return Tensor::from_floats(values, {std::ssize(values)}, type);
}

// Returns 1, 2, ..., `count`.
inline Tensor make_sequence(int count) {
  std::vector<double> values;
  for (int value = 1; value <= count; ++value) values.push_back(value);
  return make_vector(values);
}

}  // namespace tensorblame
