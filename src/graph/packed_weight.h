#pragma once

#include <functional>
#include <optional>

#include "tensor/tensor.h"

namespace tensorblame {

// A quantised weight that its operator decodes internally.
struct PackedWeight {
  // Returns the weight as floats, with each row contiguous in the file. If `level` is set, every element has that level
  // instead of the stored one, and the result is affine in `level`. For a non-uniform code, one level of an element
  // is the larger of the distances from its stored value to the adjacent ones.
  std::function<Tensor(std::optional<double> level)> decode;
  double min_level = 0;
  double max_level = 0;
  // Whether the float weight that the operator accepts in place of the packed one has axes 0 and 1 swapped.
  bool is_transposed = false;
};

}  // namespace tensorblame
