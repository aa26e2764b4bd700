#pragma once

#include <span>

#include "formats/coreml/operators.h"

// One operator table for each source file of this directory. operators.cpp concatenates them.
namespace tensorblame::coreml {

std::span<const OperatorDefinition> get_arithmetic_operators();
std::span<const OperatorDefinition> get_compression_operators();
std::span<const OperatorDefinition> get_detection_operators();
std::span<const OperatorDefinition> get_indexing_operators();
std::span<const OperatorDefinition> get_layer_operators();
std::span<const OperatorDefinition> get_random_operators();
std::span<const OperatorDefinition> get_shape_operators();
std::span<const OperatorDefinition> get_window_operators();

}  // namespace tensorblame::coreml
