#pragma once

#include <cstdint>
#include <map>
#include <utility>
#include <vector>

#include "analysis/inputs/slots.h"

namespace tensorblame::inputs {

using AxisId = std::pair<size_t, size_t>;  // the index of a slot, and of one of its axes
using AxisSizes = std::map<AxisId, int64_t>;

struct ResolvedShapes {
  std::vector<Shape> shapes;    // the resolved shape of each slot
  int64_t sequence_length = 0;  // the number of new tokens, frames or samples
  int64_t past_length = 0;      // the number of preceding tokens
  // The axes whose sizes are defaults, other than those of batches and caches.
  std::vector<AxisId> guessed_axes;
};

enum class SampleVariant : uint8_t {
  standard,
  edge_case,       // batch size 2, a different sequence length and a non-empty cache
  odd_image_size,  // non-square images whose sizes are not multiples of any stride
};

// Assigns a size to every dynamic axis of `slots`. `overrides` replaces the sizes of guessed axes.
ResolvedShapes resolve_input_shapes(GraphSpan models, const std::vector<InputSlot>& slots, const InputRequest& request,
                                    SampleVariant variant, const AxisSizes& overrides = {});

}  // namespace tensorblame::inputs
