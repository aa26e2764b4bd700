#pragma once

#include "formats/tflite/kernel_rounding.h"

// The IntegerKernel of each operator whose correct kernels do not round the exact result once.
namespace tensorblame::tflite {

// Multiplies the integers of input 0, or their sum, by a fixed-point factor.
Tensor simulate_rescaling(const KernelOperands& operands);
// Likewise for the products of inputs 0 and 1. The 16-bit kernels may use a mantissa of 15 bits.
Tensor simulate_product_rescaling(const KernelOperands& operands);
// Before October 2026, XNNPACK's factor had 8 fractional bits.
Tensor simulate_requantisation(const KernelOperands& operands);
// Each sign has its own factor. XNNPACK's factors have 8 fractional bits.
Tensor simulate_leaky_relu(const KernelOperands& operands);
// Each sign has its own factor.
Tensor simulate_prelu(const KernelOperands& operands);
// Computes in 16-bit fixed point.
Tensor simulate_hard_swish(const KernelOperands& operands);
// Rounds each operand to 1/64 of the larger input step before it subtracts them.
Tensor simulate_squared_difference(const KernelOperands& operands);
// The optimised kernel rescales the sum of the stored integers, and rounds the zero point's contribution separately.
Tensor simulate_mean(const KernelOperands& operands);
// The built-in kernels round the ratio of the sizes to 10 fractional bits. XNNPACK rounds each coordinate to 11.
Tensor simulate_bilinear_resize(const KernelOperands& operands);

}  // namespace tensorblame::tflite
