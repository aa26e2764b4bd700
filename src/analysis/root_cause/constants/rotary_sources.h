#pragma once

#include <vector>

#include "analysis/activation_matching/backward_slice.h"
#include "analysis/root_cause/constants/rotary_tables.h"

namespace tensorblame {

struct RotarySource : RotaryConstant {
  ValueId id = kNoValue;  // in the slice
};

// Returns `slice` with the nodes that compute its masks, tables and weights, except for dequantisers.
BackwardSlice extend_to_stored_constants(IncrementalExecutor& executor, const BackwardSlice& slice);

// Returns the rotary tables that `slice` stores, and its frequency vectors if the graph computes cosines or sines.
std::vector<RotarySource> find_rotary_sources(IncrementalExecutor& executor, const BackwardSlice& slice);

// Returns the constants of `slice` that have one float element greater than 1.
std::vector<ValueId> list_scalars_above_one(const IncrementalExecutor& executor, const BackwardSlice& slice);

}  // namespace tensorblame
