#pragma once

#include "analysis/core/model_instance.h"
#include "analysis/runtime_verification/node_verifier.h"

namespace tensorblame {

// Returns true if the region of `anomaly` has one 8-bit matrix multiplication or convolution, and its error is that of
// a kernel that adds the products of adjacent terms in int16 with saturation: each incorrect element is a sum that
// saturates, and is displaced in the direction of its saturation.
bool matches_pair_saturation(const ModelInstance& instance, const Anomaly& anomaly);

}  // namespace tensorblame
