#pragma once

#include <optional>

#include "analysis/inputs/inputs.h"
#include "graph/graph.h"
#include "tensorblame/diagnostic.h"

namespace tensorblame {

enum class ChannelPosition : uint8_t { first, last };  // axis 1, or the last axis

// Returns `reference` with the channel axis of an output moved to `position` wherever `candidate` has it there, or
// nullopt if there is no such output. The declared shapes decide. If they fit both layouts, the values for the first
// sample of `request` do. Preserves value ids, and appends one of `notes` for each transposed output.
std::optional<Graph> align_output_layouts(const Graph& reference, const Graph& candidate, ChannelPosition position,
                                          const InputRequest& request, Diagnostics& notes);

}  // namespace tensorblame
