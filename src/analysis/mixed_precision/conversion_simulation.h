#pragma once

#include "analysis/pipelines/check.h"
#include "executor/revision.h"

namespace tensorblame {

// Runs `check` on the float32 `model` as if converted to `low_type`. Findings refer to the nodes of `model`.
Report check_simulated_conversion(const Graph& model, DType low_type, const TypeRules& rules,
                                  const CheckOptions& options);

}  // namespace tensorblame
