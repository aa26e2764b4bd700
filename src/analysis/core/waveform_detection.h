#pragma once

#include <string_view>

#include "tensor/tensor.h"

namespace tensorblame {

// Returns true if the rows of the non-empty matrix `tensor` appear to be audio samples: by `name`, by having both signs
// within the range from -1 to 1, or by the correlation of adjacent elements.
bool is_waveform(const Tensor& tensor, std::string_view name);

}  // namespace tensorblame
