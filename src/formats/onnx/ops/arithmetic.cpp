#include <cmath>

#include "formats/formulas.h"
#include "formats/onnx/ops/common.h"
#include "formats/onnx/ops/tables.h"
#include "io/onnx_element_type.h"
#include "kernels/convert.h"
#include "kernels/elementwise.h"
#include "kernels/powers_of_two.h"
#include "kernels/tensor_manipulation.h"

namespace tensorblame::onnx {
namespace {

template <UnaryOp function>
void run_float_unary(OperatorContext& context) {
  const Tensor& x = context.input(0);
  context.set_output(cast(apply(function, cast(x, DType::f64)), x.type()));
}

Tensor fold_inputs(const OperatorContext& context, BinaryOp function) {
  Tensor result = context.input(0);
  for (int index = 1; index < context.input_count(); ++index) result = apply(function, result, context.input(index));
  return result;
}

template <BinaryOp function>
void run_variadic(OperatorContext& context) {
  context.set_output(fold_inputs(context, function));
}

void mean(OperatorContext& context) { context.set_output(fold_inputs(context, BinaryOp::add) / context.input_count()); }

void run_reciprocal(OperatorContext& context) { context.set_output(reciprocal(context.input(0))); }

void power(OperatorContext& context) {
  context.set_output(cast(apply(BinaryOp::power, context.input(0), context.input(1)), context.input(0).type()));
}

void modulo(OperatorContext& context) {
  context.set_output(apply(context.get_bool_attribute("fmod") ? BinaryOp::truncate_modulo : BinaryOp::floor_modulo,
                           context.input(0), context.input(1)));
}

void bit_shift(OperatorContext& context) {
  const auto direction = context.get_attribute<std::string>("direction");
  if (direction != "LEFT" && direction != "RIGHT")
    fail("the direction must be LEFT or RIGHT, but is \"{}\"", direction);
  context.set_output(
      apply(direction == "LEFT" ? BinaryOp::shift_left : BinaryOp::shift_right, context.input(0), context.input(1)));
}

void run_is_inf(OperatorContext& context) {
  const double low = context.get_bool_attribute("detect_negative", true) ? -HUGE_VAL : 0;
  const double high = context.get_bool_attribute("detect_positive", true) ? HUGE_VAL : 0;
  context.set_output(apply(UnaryOp::is_infinite, clamp(context.input(0), low, high)));
}

// Before opset 7, the second operand broadcasts only if "broadcast" is set, starting at "axis".
template <BinaryOp function, bool swap_operands = false>
void run_legacy_binary(OperatorContext& context) {
  const Tensor& a = context.input(0);
  Tensor b = context.input(1);
  const std::optional<int64_t> axis = context.find_attribute<int64_t>("axis");
  if (!context.get_bool_attribute("broadcast")) require_shape(b, a.shape(), "without broadcast=1, the second input");
  if (axis && b.count() != 1 && b.rank() < a.rank()) b = align_to_axis(b, *axis, a.rank());
  b = b.broadcast_to(a.shape());
  context.set_output(swap_operands ? apply(function, b, a) : apply(function, a, b));
}

// Casting a float outside the range of integer `type` is undefined. Variant 0 wraps; `spec_variant` 1 saturates, as ARM
// and GPUs do; higher variants return the minimum int32 or int64, as x86 does.
Tensor map_to_integer_range(const Tensor& x, DType type, int spec_variant) {
  if (spec_variant == 1) return clamp(x, get_dtype_info(type).lowest, get_dtype_info(type).highest);
  const double limit = spec_variant == 2 ? 0x1p31 : 0x1p63;
  return where(apply(BinaryOp::less, apply(UnaryOp::abs, x), Tensor::scalar(limit)), x, Tensor::scalar(-limit));
}

Tensor round_to_e8m0(OperatorContext& context, const Tensor& x) {
  const auto direction = read_enum_attribute<RoundingDirection>(
      context, "round_mode",
      {{"up", RoundingDirection::up}, {"down", RoundingDirection::down}, {"nearest", RoundingDirection::nearest}});
  const bool saturate = context.get_bool_attribute("saturate", true);
  return context.precision().mode == PrecisionConfig::Mode::declared ? to_powers_of_two(x, direction, saturate) : x;
}

void set_cast_output(OperatorContext& context, DType type) {
  Tensor x = context.input(0);
  const int spec_variant = context.precision().spec_variant;
  if (spec_variant > 0 && is_float(x.type()) && !is_float(type) && type != DType::boolean)
    x = map_to_integer_range(x, type, spec_variant);
  // Float4 has no NaN. ml_dtypes converts NaN to -0; other implementations convert it to the maximum value.
  if (type == DType::f4e2m1 && context.precision().mode == PrecisionConfig::Mode::declared) {
    x = where(apply(UnaryOp::is_nan, x), Tensor::scalar(spec_variant == 0 ? -0.0 : get_dtype_info(type).highest), x);
  }
  x = cast(x, type);
  if (type == DType::f8e8m0) return context.set_output(round_to_e8m0(context, x));
  context.ignore_attribute("round_mode", "it applies only to float8_e8m0");
  if (is_float(type) && get_dtype_info(type).bits <= 8)
    return context.set_output(context.round_intermediate(x, context.get_bool_attribute("saturate", true)));
  context.ignore_attribute("saturate", "it applies only to 8-bit floats");
  context.set_output(x);
}

void reinterpret_bits(OperatorContext& context) {
  const Tensor& x = context.input(0);
  const DType type = decode_onnx_element_type(context.get_attribute<int64_t>("to"));
  if (get_dtype_info(type).bits != get_dtype_info(x.type()).bits)
    fail("{} and {} have different bit widths", get_dtype_name(x.type()), get_dtype_name(type));
  context.set_output(Tensor(type, x.shape(), encode_tensor(x, x.type()).buffer()));
}

void run_cast(OperatorContext& context) {
  set_cast_output(context, decode_onnx_element_type(context.get_attribute<int64_t>("to")));
}

void cast_like(OperatorContext& context) { set_cast_output(context, context.input(1).type()); }

constexpr OperatorDefinition kArithmeticOperators[] = {
    {7, {"Add", run_binary<BinaryOp::add>, kCommutative}},
    {7, {"Sub", run_binary<BinaryOp::subtract>}},
    {7, {"Mul", run_binary<BinaryOp::multiply>, kCommutative}},
    {7, {"Div", run_binary<BinaryOp::divide>}},
    {7, {"Pow", power}},
    {10, {"Mod", modulo}},
    {6, {"Sum", run_variadic<BinaryOp::add>, kCommutative}},
    {6, {"Min", run_variadic<BinaryOp::minimum>, kCommutative}},
    {6, {"Max", run_variadic<BinaryOp::maximum>, kCommutative}},
    {6, {"Mean", mean, kCommutative}},

    {6, {"Neg", run_unary<UnaryOp::negate>}},
    {6, {"Abs", run_unary<UnaryOp::abs>}},
    {6, {"Reciprocal", run_reciprocal}},
    {6, {"Sqrt", run_float_unary<UnaryOp::sqrt>}},
    {6, {"Exp", run_float_unary<UnaryOp::exp>}},
    {29, {"Expm1", run_float_unary<UnaryOp::expm1>}},
    {6, {"Log", run_float_unary<UnaryOp::log>}},
    {29, {"Log1p", run_float_unary<UnaryOp::log1p>}},
    {9, {"Erf", run_float_unary<UnaryOp::erf>}},
    {7, {"Sin", run_float_unary<UnaryOp::sin>}},
    {7, {"Cos", run_float_unary<UnaryOp::cos>}},
    {7, {"Tan", run_float_unary<UnaryOp::tan>}},
    {7, {"Asin", run_float_unary<UnaryOp::asin>}},
    {7, {"Acos", run_float_unary<UnaryOp::acos>}},
    {7, {"Atan", run_float_unary<UnaryOp::atan>}},
    {9, {"Sinh", run_float_unary<UnaryOp::sinh>}},
    {9, {"Cosh", run_float_unary<UnaryOp::cosh>}},
    {6, {"Tanh", run_float_unary<UnaryOp::tanh>}},
    {9, {"Asinh", run_float_unary<UnaryOp::asinh>}},
    {9, {"Acosh", run_float_unary<UnaryOp::acosh>}},
    {9, {"Atanh", run_float_unary<UnaryOp::atanh>}},

    {9, {"Sign", run_unary<UnaryOp::sign>, kDiscontinuous}},
    {6, {"Floor", run_unary<UnaryOp::floor>, kDiscontinuous}},
    {6, {"Ceil", run_unary<UnaryOp::ceil>, kDiscontinuous}},
    {11, {"Round", run_unary<UnaryOp::round_even>, kDiscontinuous}},
    {7, {"Equal", run_binary<BinaryOp::equal>, kDiscontinuous | kCommutative}},
    {7, {"Less", run_binary<BinaryOp::less>, kDiscontinuous}},
    {12, {"LessOrEqual", run_binary<BinaryOp::less_equal>, kDiscontinuous}},
    {7, {"Greater", run_swapped_binary<BinaryOp::less>, kDiscontinuous}},
    {12, {"GreaterOrEqual", run_swapped_binary<BinaryOp::less_equal>, kDiscontinuous}},
    {9, {"IsNaN", run_unary<UnaryOp::is_nan>}},
    {10, {"IsInf", run_is_inf, kDiscontinuous}},

    {1, {"Not", run_unary<UnaryOp::logical_not>}},
    {7, {"And", run_binary<BinaryOp::logical_and>, kCommutative}},
    {7, {"Or", run_binary<BinaryOp::logical_or>, kCommutative}},
    {7, {"Xor", run_binary<BinaryOp::logical_xor>, kCommutative}},
    {18, {"BitwiseNot", run_unary<UnaryOp::bitwise_not>}},
    {18, {"BitwiseAnd", run_binary<BinaryOp::bitwise_and>, kCommutative}},
    {18, {"BitwiseOr", run_binary<BinaryOp::bitwise_or>, kCommutative}},
    {18, {"BitwiseXor", run_binary<BinaryOp::bitwise_xor>, kCommutative}},
    {11, {"BitShift", bit_shift}},

    {9, {"Where", run_where, kDataMovement}},
    {6, {"Cast", run_cast, kAlias | kHasSpecVariants}},
    {15, {"CastLike", cast_like, kAlias | kHasSpecVariants}},
    {26, {"BitCast", reinterpret_bits, kDiscontinuous}},

    {6, {"Add", run_legacy_binary<BinaryOp::add>}},
    {6, {"Sub", run_legacy_binary<BinaryOp::subtract>}},
    {6, {"Mul", run_legacy_binary<BinaryOp::multiply>}},
    {6, {"Div", run_legacy_binary<BinaryOp::divide>}},
    {1, {"Pow", run_legacy_binary<BinaryOp::power>}},
    {1, {"Equal", run_legacy_binary<BinaryOp::equal>, kDiscontinuous}},
    {1, {"Less", run_legacy_binary<BinaryOp::less>, kDiscontinuous}},
    {1, {"Greater", run_legacy_binary<BinaryOp::less, true>, kDiscontinuous}},
    {1, {"And", run_legacy_binary<BinaryOp::logical_and>}},
    {1, {"Or", run_legacy_binary<BinaryOp::logical_or>}},
    {1, {"Xor", run_legacy_binary<BinaryOp::logical_xor>}},
};

}  // namespace

std::span<const OperatorDefinition> get_arithmetic_operators() { return kArithmeticOperators; }

}  // namespace tensorblame::onnx
