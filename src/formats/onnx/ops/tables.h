#pragma once

#include <span>

#include "formats/onnx/operators.h"

// One operator table for each source file of this directory. operators.cpp concatenates them.
namespace tensorblame::onnx {

std::span<const OperatorDefinition> get_arithmetic_operators();
std::span<const OperatorDefinition> get_detection_operators();
std::span<const OperatorDefinition> get_signal_operators();
std::span<const OperatorDefinition> get_activation_operators();
std::span<const OperatorDefinition> get_shape_operators();
std::span<const OperatorDefinition> get_indexing_operators();
std::span<const OperatorDefinition> get_reduction_operators();
std::span<const OperatorDefinition> get_linear_algebra_operators();
std::span<const OperatorDefinition> get_window_operators();
std::span<const OperatorDefinition> get_norm_operators();
std::span<const OperatorDefinition> get_resize_operators();
std::span<const OperatorDefinition> get_recurrent_operators();
std::span<const OperatorDefinition> get_attention_operators();
std::span<const OperatorDefinition> get_multi_head_attention_operators();
std::span<const OperatorDefinition> get_grouped_attention_operators();
std::span<const OperatorDefinition> get_packed_attention_operators();
std::span<const OperatorDefinition> get_linear_attention_operators();
std::span<const OperatorDefinition> get_position_encoding_operators();
std::span<const OperatorDefinition> get_transformer_norm_operators();
std::span<const OperatorDefinition> get_quantisation_operators();
std::span<const OperatorDefinition> get_control_operators();
std::span<const OperatorDefinition> get_sequence_operators();
std::span<const OperatorDefinition> get_text_operators();
std::span<const OperatorDefinition> get_loss_operators();
std::span<const OperatorDefinition> get_packed_weight_operators();
std::span<const OperatorDefinition> get_expert_operators();
std::span<const OperatorDefinition> get_nchwc_operators();
std::span<const OperatorDefinition> get_bias_fusion_operators();
std::span<const OperatorDefinition> get_random_operators();

}  // namespace tensorblame::onnx
