#pragma once

#include <span>

#include "analysis/activation_matching/output_matching.h"
#include "tensorblame/report.h"

namespace tensorblame {

// Reports outputs of equal shape and different names that match by value in a different order. Exactly two such outputs
// make the result inconclusive. Three or more only add a note, because exporters order a decoder's caches in several
// ways.
void check_output_order(const Graph& reference, const Graph& candidate, std::span<const OutputPair> pairs,
                        Report& report);

}  // namespace tensorblame
