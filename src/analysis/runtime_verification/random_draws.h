#pragma once

#include "analysis/runtime_verification/runtime_check.h"

// Verifies a model with random operators. Their results, the draws, become inputs of a deterministic model, and are
// themselves tested only for their distribution.
namespace tensorblame {

// Like `check_runtime_or_trace`, for a graph in which some node has a random stream.
RuntimeCheckResult check_with_fixed_draws(const ModelInstance& instance, std::span<const NamedTensor> trace_tensors,
                                          const RuntimeCheckOptions& options);

}  // namespace tensorblame
