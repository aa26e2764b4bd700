#pragma once

#include "tensor/tensor.h"

namespace tensorblame {

enum class RoundingDirection : uint8_t { up, down, nearest };  // `nearest` rounds ties up

// Rounds |x| to float8_e8m0. Unrepresentable values, including zero, become NaN unless `saturate` is set.
Tensor to_powers_of_two(const Tensor& x, RoundingDirection direction, bool saturate);

}  // namespace tensorblame
