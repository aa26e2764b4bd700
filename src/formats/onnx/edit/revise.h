#pragma once

#include "executor/revision.h"
#include "formats/onnx/edit/graph_editor.h"

namespace tensorblame::onnx {

// Finds floating-point equivalents of MatMulNBits and of dynamic quantisation as ONNX Runtime's tool writes it.
std::vector<DequantisedEquivalent> find_dequantised_equivalents(const Graph& graph);

// Returns the NodeProto that produces the outputs of `node` in the file from which `graph` was read, or null.
Message* find_node_proto(const GraphEditor& editor, const Graph& graph, const Node& node);

// Makes `node_proto` the standard operator of `node`, which has either the same attributes or none.
void set_operator(Message& node_proto, const Node& node);

// Applies `revision` to the file in `editor`, from which `original` was read.
void apply_revision(GraphEditor& editor, const Graph& original, const RevisedGraph& revision);

}  // namespace tensorblame::onnx
