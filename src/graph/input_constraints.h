#pragma once

#include <cstdint>
#include <limits>
#include <string>
#include <vector>

#include "tensor/tensor.h"

namespace tensorblame {

// The constraints that a file declares for an input in addition to its type and shape. Generated inputs satisfy these
// constraints; user-supplied inputs need not.
struct InputConstraints {
  struct Bounds {
    int64_t minimum = 0;
    int64_t maximum = std::numeric_limits<int64_t>::max();
  };

  Tensor example;  // the example input from export
  // The graph is valid only for `example`, because it is a recording or is unrolled for one token sequence.
  bool is_fixed = false;

  // For an input with a flexible shape. Each field is empty unless the file declares it.
  Shape default_shape;
  std::vector<Shape> enumerated_shapes;  // the only allowed shapes; all inputs use the same index into their lists
  std::vector<Bounds> bounds;            // for each axis

  // For an image input, whose values range from 0 to 255.
  std::string colour_space;  // "RGB", "BGR" or "grey"
  // Name of the value `pixels * scale + bias`, if the converter added those nodes. Each scaling node is the only
  // consumer of its input.
  std::string scaled_value_name;
  Tensor scale;
  Tensor bias;
  bool is_prescaled = false;  // the scaling nodes have been removed: see analysis/inputs/image_scaling.h

  bool is_state = false;  // persists between calls; zero before the first call
  Tensor default_value;   // for an optional input: a scalar that fills every element
};

}  // namespace tensorblame
