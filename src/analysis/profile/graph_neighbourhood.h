#pragma once

#include <span>

#include "analysis/profile/profiler.h"
#include "tensorblame/report.h"

namespace tensorblame {

// Sets the neighbourhood of each finding. `matched_values` maps candidate value ids to reference value ids. For a
// single model, `matched_values` and `reference` are empty.
void add_neighbourhoods(std::span<Finding> findings, const Graph& candidate, const Profiler& profiler,
                        const Graph& reference = {}, std::span<const ValueId> matched_values = {});

}  // namespace tensorblame
