#pragma once

#include <span>
#include <string_view>

#include "kernels/matmul.h"
#include "tensor/tensor.h"

namespace tensorblame {

// Computes NumPy's einsum as left-to-right matmuls. The result has the type of the first operand.
Tensor einsum(std::string_view equation, std::span<const Tensor> operands, Accumulator accumulator);

}  // namespace tensorblame
