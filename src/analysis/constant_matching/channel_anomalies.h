#pragma once

#include <optional>

#include "tensor/tensor.h"

// Detects corruption in single channels of a palettised or pruned weight, which the compression noise of the full
// weight would mask. The channel axis is 0 or 1.
namespace tensorblame {

bool has_uncorrelated_channel(const Tensor& original, const Tensor& copy);

// An original weight multiplied by the scale factors fitted to its compressed copy.
struct RescaledWeight {
  Tensor weight;
  double relative_uncertainty = 0;
};
// Returns nullopt unless a minority of the channels is zeroed or rescaled in a way that compression does not explain.
std::optional<RescaledWeight> fit_anomalous_channels(const Tensor& original, const Tensor& copy);

}  // namespace tensorblame
