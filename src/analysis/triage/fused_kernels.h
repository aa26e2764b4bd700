#pragma once

#include <map>
#include <span>
#include <string>

#include "analysis/core/reproducer.h"
#include "analysis/triage/model_result.h"
#include "graph/runtime.h"

namespace tensorblame {

// For each of `reproducers` whose nodes `runtime` correctly rewrites as one kernel, returns that kernel, keyed by
// Reproducer::node. The kernel is then at fault, and the fusion is not. Requires the runtime's optimised graph.
std::map<std::string, NodeKind> find_fused_kernels(Runtime& runtime, std::span<const Reproducer> reproducers);

}  // namespace tensorblame
