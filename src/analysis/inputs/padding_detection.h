#pragma once

#include <optional>
#include <vector>

#include "analysis/core/model_instance.h"

namespace tensorblame {

// The padded positions of one sample.
struct SamplePadding {
  ValueId marker = kNoValue;  // the mask, or the lengths
  OutputMask mask;
  Diagnostic note;  // kPaddedPositionsExcluded
  bool affects_real_positions =
      false;  // false if the real outputs are the same without the marker, as in a causal model
};

// Finds the positions that a tensor of `instance` marks as padding, and verifies with exact-mode runs that the real
// positions of the outputs do not depend on the inputs there. Returns nullopt if there are none, or if a run fails.
std::optional<SamplePadding> find_padding(const ModelInstance& instance);

// Returns every selection that `find_padding` could choose for the real positions of each of `output_shapes`. The model
// is not run.
std::vector<std::vector<PositionSelection>> list_possible_real_positions(const ModelInstance& instance,
                                                                         const std::vector<Shape>& output_shapes);

}  // namespace tensorblame
