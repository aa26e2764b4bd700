#pragma once

#include <map>

#include "tensor/tensor.h"

namespace tensorblame {

// Selects positions of a tensor, such as the tokens of a batch.
struct PositionSelection {
  Shape axes;          // the axes that index a position, counted without the tensor's axes of size 1
  Tensor is_selected;  // has one element for each position, in the order of `axes`

  // Returns the selected positions along axis 0. Axes of size 1 after it preserve the rank.
  Tensor apply(const Tensor& tensor) const;
  PositionSelection invert() const;
};

// The positions at which outputs are compared. At most one member is set.
struct OutputMask {
  // Nonzero at the positions to compare. Applies to each output whose leading axes have one row for each element.
  Tensor user_mask;
  // The real positions of each padded output, keyed by its shape without axes of size 1.
  std::map<Shape, PositionSelection> real_positions;
};

// Returns the positions of `output` that `mask` retains. Padding is not removed from an output with a NaN or an
// infinity, which is an error at any position.
Tensor apply_output_mask(const Tensor& output, const OutputMask& mask);

}  // namespace tensorblame
