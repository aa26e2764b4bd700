#pragma once

#include <map>

#include "executor/executor.h"

namespace tensorblame {

// Maps the first output of each quantiser to the clamp interval that implements an activation function of the
// reference.
using FusedActivationMap = std::map<ValueId, Interval>;

// Assigns `precision_config` to every node, with two exceptions. Quantisers also receive their entry in `activations`.
// Except in declared mode, nodes that depend on no activation use float32, as an exporter's constant folding would.
PrecisionPolicy make_precision_policy(const Graph& graph, const PrecisionConfig& precision_config,
                                      const FusedActivationMap& activations);

}  // namespace tensorblame
