#pragma once

#include <optional>

#include "analysis/inputs/slots.h"

// Relates the inputs of two models that have their channels at opposite ends, as in NCHW and NHWC.
namespace tensorblame::inputs {

// Returns the permutation from `source_shape` to `target_shape` if they differ by channel position and the permutation
// matches more fixed sizes than any other layout. Otherwise returns an empty permutation.
Shape find_layout_permutation(const std::optional<Shape>& source_shape, const std::optional<Shape>& target_shape);

// Returns the permutation from `source` to `target` that `layout` selects, if they are images whose declared sizes and
// axis names fit it as well as they fit equal layouts. Otherwise returns an empty permutation.
Shape find_assumed_permutation(const InputSlot& source, const InputSlot& target, AssumedLayout layout);

}  // namespace tensorblame::inputs
