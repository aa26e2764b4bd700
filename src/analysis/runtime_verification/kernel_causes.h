#pragma once

#include "analysis/runtime_verification/node_verifier.h"

namespace tensorblame {

// Recomputes the region of the incorrect `anomaly` with each common mistake of a kernel: an overflow of the wrong kind,
// an ignored or misread attribute, a lost operand, scale or zero point, or an omitted node. Returns the mistake that
// reproduces the observed values, followed by its remedy. The result is empty if none does.
Diagnostics find_kernel_cause(const Graph& graph, const Anomaly& anomaly);

}  // namespace tensorblame
