#pragma once

#include <vector>

#include "analysis/core/model_instance.h"

namespace tensorblame::inputs {

// A tensor that may divide the positions of a batch into real and padded ones.
struct PaddingMarker {
  ValueId id = kNoValue;
  Tensor value;
  Tensor unpadded_value;  // marks every position as real
  Tensor is_real;         // [batch, length]; has both values
  bool is_named = false;  // the tensor's name states that it marks padding in this way
};

// Returns the inputs with two distinct values in either interpretation, the inputs that hold lengths, and the
// comparisons of integer inputs, such as that of token ids with a padding id. No two have the same `is_real`.
std::vector<PaddingMarker> list_padding_markers(const ModelInstance& instance);

}  // namespace tensorblame::inputs
