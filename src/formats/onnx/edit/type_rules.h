#pragma once

#include "executor/revision.h"

namespace tensorblame::onnx {

class GraphEditor;

// Returns which nodes the specification allows in `low_precision_type` at the opset of `graph`, and which nodes
// `apply_revision` can edit. `graph` and `editor` must outlive the result.
TypeRules make_writer_type_rules(const Graph& graph, DType low_precision_type, const GraphEditor& editor);
// Returns rules that fix only the input and output types that no converter changes.
TypeRules make_common_type_rules();

}  // namespace tensorblame::onnx
