#pragma once

#include "executor/operator_context.h"
#include "kernels/tensor_manipulation.h"
#include "kernels/window.h"

// Sliding windows over [batch, spatial..., channels].
namespace tensorblame::tflite {

inline Tensor to_channels_first(const Tensor& x) { return move_axis(x, -1, 1); }
inline Tensor to_channels_last(const Tensor& x) { return move_axis(x, 1, -1); }

// Returns the window of `sizes` over `input_sizes`, with the strides, dilations and padding of the node.
Window read_window(OperatorContext& context, const Shape& input_sizes, const Shape& sizes);

}  // namespace tensorblame::tflite
