#pragma once

#include <span>

#include "formats/tflite/operators.h"

namespace tensorblame::tflite {

std::span<const OperatorDefinition> get_arithmetic_operators();
std::span<const OperatorDefinition> get_contraction_operators();
std::span<const OperatorDefinition> get_control_operators();
std::span<const OperatorDefinition> get_image_operators();
std::span<const OperatorDefinition> get_indexing_operators();
std::span<const OperatorDefinition> get_reduction_operators();
std::span<const OperatorDefinition> get_shape_operators();

}  // namespace tensorblame::tflite
