#pragma once

#include <span>

#include "analysis/runtime_verification/runtime_check_state.h"

namespace tensorblame {

// On x86 processors without VNNI, 8-bit kernels add pairs of products in 16 bits, with saturation. One matrix
// multiplication or convolution is simulated. For a region with several, or a kernel that pairs other terms, the test
// is a counterfactual on the runtime: the region fails in isolation, but passes with weights that cannot saturate.
//
// Changes each such element of `anomalies`, which use the ids of the full graph, to a narrower format at its
// contractions, and updates `state.saturation_error`.
void explain_accumulator_saturation(RuntimeCheckState& state, std::span<Anomaly> anomalies);

}  // namespace tensorblame
