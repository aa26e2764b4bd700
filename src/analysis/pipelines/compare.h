#pragma once

#include <string>
#include <vector>

#include "tensor/tensor.h"
#include "tensorblame/report.h"

namespace tensorblame {

struct TensorSet {
  std::string source;
  std::vector<std::vector<NamedTensor>> samples;
};

struct SetComparison {
  Report report;
  // True if the user set a gate and the verdict depends only on whether the differences exceed the gate.
  bool is_decided_by_gate = false;
};

// Compares tensors without a model, and therefore without a rounding error estimate. Matches the tensors by name, then
// by shape and order.
SetComparison compare_tensor_sets(const TensorSet& expected, const TensorSet& actual, const Gate& gate);

}  // namespace tensorblame
