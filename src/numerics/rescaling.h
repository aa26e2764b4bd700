#pragma once

#include <optional>

#include "numerics/scaled_distance.h"
#include "tensor/tensor.h"

// Fits a scale and an offset that map one tensor to another.
namespace tensorblame {

// actual = expected * scale + offset
struct Rescaling {
  std::optional<int> axis;  // set for a per-channel fit; `scale` and `offset` are valid only if `axis` is unset
  double scale = 1;
  double offset = 0;
};

std::optional<Rescaling> find_rescaling(const Tensor& expected, const Tensor& actual, const ErrorBound& error_bound);

}  // namespace tensorblame
