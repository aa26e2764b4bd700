#pragma once

#include <string>

#include "formats/onnx/proto.h"

namespace tensorblame::onnx {

// Returns the dotted path of the module that produced `node`, or "" if it is unknown.
std::string get_module_path(const NodeProto& node);

}  // namespace tensorblame::onnx
