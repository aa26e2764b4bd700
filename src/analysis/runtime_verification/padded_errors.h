#pragma once

#include <span>
#include <vector>

#include "analysis/runtime_verification/runtime_check_state.h"

namespace tensorblame {

// Returns true if the outputs are compared without their padding, and the incorrect elements of `anomalies` reach none
// of the real positions. The other elements must be within their rounding bound.
bool are_errors_confined_to_padding(const RuntimeCheckState& state, std::span<const Anomaly* const> anomalies);

// Removes each of `anomalies` whose errors are confined to padding.
void remove_padded_anomalies(const RuntimeCheckState& state, std::vector<Anomaly>& anomalies);

}  // namespace tensorblame
