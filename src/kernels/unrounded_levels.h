#pragma once

#include "tensor/tensor.h"

// The result of a per-tensor quantiser that does not round. It is deferred and retains its operand, so a quantiser and
// the matching dequantiser together cost no pass over the elements.
namespace tensorblame {

// Returns `values / scale + zero_point`, with float64 storage.
Tensor make_unrounded_levels(const Tensor& values, double scale, double zero_point);

// Returns the operand of `make_unrounded_levels` if `levels` is a view of its result for the same parameters, and
// otherwise an empty tensor.
Tensor find_quantiser_input(const Tensor& levels, double scale, double zero_point);

}  // namespace tensorblame
