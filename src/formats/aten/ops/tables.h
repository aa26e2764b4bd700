#pragma once

#include <span>

#include "formats/aten/operators.h"

// Each source file in this directory defines one operator table. operators.cpp merges them.
namespace tensorblame::aten {

std::span<const OperatorDefinition> get_activation_operators();
std::span<const OperatorDefinition> get_arithmetic_operators();
std::span<const OperatorDefinition> get_complex_operators();
std::span<const OperatorDefinition> get_creation_operators();
std::span<const OperatorDefinition> get_fourier_operators();
std::span<const OperatorDefinition> get_indexing_operators();
std::span<const OperatorDefinition> get_loss_operators();
std::span<const OperatorDefinition> get_norm_operators();
std::span<const OperatorDefinition> get_number_operators();
std::span<const OperatorDefinition> get_matmul_operators();
std::span<const OperatorDefinition> get_quantisation_operators();
std::span<const OperatorDefinition> get_random_operators();
std::span<const OperatorDefinition> get_reduction_operators();
std::span<const OperatorDefinition> get_resize_operators();
std::span<const OperatorDefinition> get_shape_operators();
std::span<const OperatorDefinition> get_window_operators();

// Returns the kernels for complex calls of the operators in the other tables, under the same names. The traits of the
// real operator apply.
std::span<const OperatorDefinition> get_complex_variants();

}  // namespace tensorblame::aten
