#pragma once

#include <functional>

#include "tensor/tensor.h"

namespace tensorblame {

// Computes a convolution without rounding. Each result is an affine function of the sum of the products.
using ConvolutionFunction = std::function<Tensor(const Tensor& levels, const Tensor& weight)>;

// Returns the element of `levels`, [batch, channels, spatial...], that each tap of `weight` reads, as [batch, channels,
// taps, output positions]. A tap in the padding reads the zero point. Strides, dilations and padding are measured by
// calling `convolve`. The result is empty if that is no convolution with a weight zero point of 0.
Tensor extract_convolution_patches(const ConvolutionFunction& convolve, const Tensor& levels, const Tensor& weight);

}  // namespace tensorblame
