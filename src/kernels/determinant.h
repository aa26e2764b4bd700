#pragma once

#include "tensor/tensor.h"

namespace tensorblame {

// Computes the determinant of each matrix in the last two axes by Gaussian elimination with partial pivoting.
Tensor determinant(const Tensor& x);

}  // namespace tensorblame
