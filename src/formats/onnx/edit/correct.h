#pragma once

#include <set>
#include <span>
#include <string>

#include "formats/onnx/edit/graph_editor.h"
#include "graph/correction.h"

namespace tensorblame::onnx {

// Applies `corrections` to the file in `editor`, from which `model` was read, and returns the names of the changed
// nodes. Skips nodes outside the main graph, and the levels of an operator that has no floating-point equivalent.
std::set<std::string> apply_corrections(GraphEditor& editor, const Graph& model,
                                        std::span<const Correction> corrections);

}  // namespace tensorblame::onnx
