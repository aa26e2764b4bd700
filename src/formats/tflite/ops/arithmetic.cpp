// Elementwise operators.
#include <cmath>

#include "formats/formulas.h"
#include "formats/tflite/integer_kernels.h"
#include "formats/tflite/ops/tables.h"
#include "kernels/activation.h"
#include "kernels/tensor_manipulation.h"

namespace tensorblame::tflite {
namespace {

template <UnaryOp function>
Tensor compute_unary(const Operands& operands) {
  return apply(function, operands[0]);
}

template <Tensor (*function)(const Tensor&)>
Tensor compute_with(const Operands& operands) {
  return function(operands[0]);
}

template <BinaryOp function, size_t first_index = 0>
Tensor compute_binary(const Operands& operands) {
  return apply(function, operands[first_index], operands[1 - first_index]);
}

Tensor compute_not_equal(const Operands& operands) {
  return apply(UnaryOp::logical_not, compute_binary<BinaryOp::equal>(operands));
}

Tensor compute_square(const Operands& operands) { return operands[0] * operands[0]; }

Tensor compute_squared_difference(const Operands& operands) {
  const Tensor difference = operands[0] - operands[1];
  return difference * difference;
}

Tensor compute_floor_division(const Operands& operands) { return compute_floor_quotient(operands[0], operands[1]); }

Tensor compute_sum_of_operands(const Operands& operands) {
  Tensor sum = operands[0];
  for (size_t index = 1; index < operands.tensors.size(); ++index) sum = sum + operands[index];
  return sum;
}

Tensor compute_relu(const Operands& operands) {
  return clamp_and_record(operands.context, operands[0], Tensor::scalar(0, operands[0].type()), {});
}

template <int low, int high>
Tensor compute_bounded_relu(const Operands& operands) {
  const DType type = operands[0].type();
  return clamp_and_record(operands.context, operands[0], Tensor::scalar(low, type), Tensor::scalar(high, type));
}

Tensor compute_leaky_relu(const Operands& operands) {
  return leaky_relu(operands[0], Tensor::scalar(operands.context.get_attribute<double>("alpha")));
}

Tensor compute_prelu(const Operands& operands) { return leaky_relu(operands[0], operands[1]); }

Tensor compute_elu(const Operands& operands) { return elu(operands[0], 1); }

Tensor compute_gelu(const Operands& operands) {
  return apply(operands.context.get_bool_attribute("approximate") ? UnaryOp::gelu_tanh : UnaryOp::gelu, operands[0]);
}

Tensor compute_cast(const Operands& operands) { return cast(operands[0], read_result_type(operands.context)); }

Tensor get_first_operand(const Operands& operands) { return operands[0]; }

// In SELECT, a condition with one axis selects along the first axis.
Tensor compute_select(const Operands& operands) {
  const bool selects_rows = operands[0].rank() == 1 && operands[1].rank() > 1;
  return where(selects_rows ? align_to_axis(operands[0], 0, operands[1].rank()) : operands[0], operands[1],
               operands[2]);
}

Tensor compute_broadcast_select(const Operands& operands) { return where(operands[0], operands[1], operands[2]); }

constexpr OperatorDefinition kArithmeticOperators[] = {
    define_operator<compute_binary<BinaryOp::add>>(0, "ADD", kCommutative, OptionsType::add),
    define_operator<compute_binary<BinaryOp::subtract>>(41, "SUB", 0, OptionsType::sub),
    define_operator<compute_binary<BinaryOp::multiply>, 0, simulate_product_rescaling>(18, "MUL", kCommutative,
                                                                                       OptionsType::mul),
    define_operator<compute_binary<BinaryOp::divide>>(42, "DIV", 0, OptionsType::div),
    define_operator<compute_binary<BinaryOp::power>>(78, "POW"),
    define_operator<compute_binary<BinaryOp::maximum>, kKeepsLevels>(55, "MAXIMUM", kCommutative),
    define_operator<compute_binary<BinaryOp::minimum>, kKeepsLevels>(57, "MINIMUM", kCommutative),
    define_operator<compute_binary<BinaryOp::floor_modulo>>(95, "FLOOR_MOD", kDiscontinuous),
    define_operator<compute_floor_division>(90, "FLOOR_DIV", kDiscontinuous),
    define_operator<compute_squared_difference, 0, simulate_squared_difference>(99, "SQUARED_DIFFERENCE", kCommutative),
    define_operator<compute_sum_of_operands>(106, "ADD_N"),
    define_operator<compute_binary<BinaryOp::equal>>(71, "EQUAL", kDiscontinuous | kCommutative),
    define_operator<compute_not_equal>(72, "NOT_EQUAL", kDiscontinuous | kCommutative),
    define_operator<compute_binary<BinaryOp::less>>(58, "LESS", kDiscontinuous),
    define_operator<compute_binary<BinaryOp::less_equal>>(63, "LESS_EQUAL", kDiscontinuous),
    define_operator<compute_binary<BinaryOp::less, 1>>(61, "GREATER", kDiscontinuous),
    define_operator<compute_binary<BinaryOp::less_equal, 1>>(62, "GREATER_EQUAL", kDiscontinuous),
    define_operator<compute_binary<BinaryOp::logical_and>>(86, "LOGICAL_AND", kCommutative),
    define_operator<compute_binary<BinaryOp::logical_or>>(84, "LOGICAL_OR", kCommutative),
    define_operator<compute_unary<UnaryOp::logical_not>>(87, "LOGICAL_NOT"),
    define_operator<compute_binary<BinaryOp::bitwise_xor>>(160, "BITWISE_XOR", kCommutative),
    define_operator<compute_binary<BinaryOp::shift_right>>(161, "RIGHT_SHIFT"),
    define_operator<compute_select, kKeepsLevels>(64, "SELECT", kDataMovement),
    define_operator<compute_broadcast_select, kKeepsLevels>(123, "SELECT_V2", kDataMovement),

    define_operator<compute_unary<UnaryOp::negate>>(59, "NEG"),
    define_operator<compute_unary<UnaryOp::abs>, 0, simulate_rescaling>(101, "ABS"),
    define_operator<compute_unary<UnaryOp::sign>>(158, "SIGN", kDiscontinuous),
    define_operator<compute_unary<UnaryOp::floor>>(8, "FLOOR", kDiscontinuous),
    define_operator<compute_unary<UnaryOp::ceil>>(104, "CEIL", kDiscontinuous),
    define_operator<compute_unary<UnaryOp::round_even>>(116, "ROUND", kDiscontinuous),
    define_operator<compute_square>(92, "SQUARE"),
    define_operator<compute_unary<UnaryOp::sqrt>>(75, "SQRT"),
    define_operator<compute_with<reciprocal_sqrt>>(76, "RSQRT"),
    define_operator<compute_unary<UnaryOp::exp>>(47, "EXP"),
    define_operator<compute_unary<UnaryOp::log>>(73, "LOG"),
    define_operator<compute_unary<UnaryOp::sin>>(66, "SIN"),
    define_operator<compute_unary<UnaryOp::cos>>(108, "COS"),

    define_operator<compute_relu, 0, simulate_rescaling>(19, "RELU", kClamps),
    define_operator<compute_bounded_relu<0, 6>, 0, simulate_rescaling>(21, "RELU6", kClamps),
    define_operator<compute_bounded_relu<0, 1>, 0, simulate_rescaling>(152, "RELU_0_TO_1", kClamps),
    define_operator<compute_bounded_relu<-1, 1>, 0, simulate_rescaling>(20, "RELU_N1_TO_1", kClamps),
    define_operator<compute_leaky_relu, 0, simulate_leaky_relu>(98, "LEAKY_RELU", 0, OptionsType::leaky_relu),
    define_operator<compute_prelu, 0, simulate_prelu>(54, "PRELU"),
    define_operator<compute_elu>(111, "ELU"),
    define_operator<compute_gelu>(150, "GELU", 0, OptionsType::gelu),
    define_operator<compute_unary<UnaryOp::sigmoid>>(14, "LOGISTIC"),
    define_operator<compute_unary<UnaryOp::tanh>>(28, "TANH"),
    define_operator<compute_with<hard_swish>, 0, simulate_hard_swish>(117, "HARD_SWISH"),

    with_result_type(define_operator<compute_cast, kIgnoresQuantisation>(53, "CAST", kAlias, OptionsType::cast)),
    with_result_type(define_operator<compute_cast>(6, "DEQUANTIZE", kAlias)),
    define_operator<get_first_operand, 0, simulate_requantisation>(114, "QUANTIZE"),
};

}  // namespace

std::span<const OperatorDefinition> get_arithmetic_operators() { return kArithmeticOperators; }

}  // namespace tensorblame::tflite
