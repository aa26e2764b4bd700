#pragma once

#include <span>

#include "analysis/core/model_instance.h"
#include "analysis/runtime_verification/runtime_check_options.h"

namespace tensorblame {

// The result of verifying a runtime or trace on one sample.
struct RuntimeCheckResult {
  Report report;
  Outputs observed;  // for each graph output; an empty tensor if not observed
  Outputs exact;     // for each graph output; empty if the model could not be simulated
};

// Returns the value of the `device` field of a diagnostic.
Diagnostic describe_device(const RuntimeCheckOptions& options);

// Verifies `options.runtime` or, if the runtime is null, `trace_tensors`, the tensors of `options.trace` for this
// sample.
RuntimeCheckResult check_runtime_or_trace(const ModelInstance& instance, std::span<const NamedTensor> trace_tensors,
                                          const RuntimeCheckOptions& options);

}  // namespace tensorblame
