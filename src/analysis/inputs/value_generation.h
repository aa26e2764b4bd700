#pragma once

#include <cstdint>
#include <string>

#include "analysis/inputs/shape_resolution.h"

namespace tensorblame::inputs {

struct GeneratedInput {
  Tensor tensor;
  std::string description;
};

// Generates platform-independent values for the role of `slot`. If `is_padded`, masks and lengths exclude the end of
// the last row, and states and optional inputs are populated. An unmatched input receives neutral values.
GeneratedInput generate_input(const InputSlot& slot, const Shape& shape, const ResolvedShapes& resolved_shapes,
                              bool is_padded, uint64_t seed);

}  // namespace tensorblame::inputs
