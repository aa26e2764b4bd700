#pragma once

#include <string_view>

#include "formats/onnx/proto.h"
#include "graph/graph.h"
#include "io/tensor_proto_loader.h"

// These functions throw Unsupported for features that are not implemented.
namespace tensorblame::onnx {

// Reads an attribute of any type except graph.
Attribute read_attribute(std::string_view name, const AttributeProto& proto, TensorProtoLoader& weights);

// Returns the value of a Constant node.
Tensor get_constant_node_value(const Node& node);

// Sets the node's operator and traits.
void resolve_operator(Node& node, std::string_view domain, const Opsets& opsets);

}  // namespace tensorblame::onnx
