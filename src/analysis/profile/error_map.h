#pragma once

#include <optional>

#include "tensor/tensor.h"
#include "tensorblame/profile.h"

namespace tensorblame {

// Returns the binned error in the shape of `actual`, or nullopt if the tensors are equal, differ in element count, or
// have fewer than two elements.
std::optional<ErrorMap> compute_error_map(const Tensor& expected, const Tensor& actual);

}  // namespace tensorblame
