#pragma once

#include <vector>

#include "graph/graph.h"
#include "graph/runtime.h"

namespace tensorblame {

// Returns the compilation status of each node of `model`.
std::vector<CompilationStatus> get_compilation_statuses(const Graph& model, const CompilationInfo& compilation_info);

}  // namespace tensorblame
