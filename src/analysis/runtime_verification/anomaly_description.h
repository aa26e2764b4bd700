#pragma once

#include <span>

#include "analysis/runtime_verification/node_verifier.h"
#include "tensorblame/diagnostic.h"

// Converts anomalies to evidence and notes.
namespace tensorblame {

// Describes the error of `anomaly.observed` and its magnitude relative to the rounding bound.
Diagnostics describe_error(const Anomaly& anomaly);

// Returns the value of a `format` field. The rendered text follows "computes as".
Diagnostic describe_narrow_format(NarrowFormat format);

// Returns notes for the `anomalies` that are precision losses and not defects. `device` is the value of their `device`
// field, such as kDeviceRuntime.
Diagnostics describe_imprecision(const Graph& graph, std::span<const Anomaly> anomalies, const Diagnostic& device);

}  // namespace tensorblame
