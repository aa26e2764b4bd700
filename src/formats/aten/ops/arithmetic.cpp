#include "formats/aten/ops/common.h"

namespace tensorblame::aten {
namespace {

struct OperandPair {
  Tensor lhs;
  Tensor rhs;
};

// The scalar operands that a kernel reads as float32, instead of rounding them to a promoted 16-bit float type.
enum class WideScalars : uint8_t {
  none,
  numbers,
  factors,  // numbers, and a second operand with one element
};

DType get_operand_type(Args& args) {
  return args.get_promoted_type({args.get_parameter_name(0), args.get_parameter_name(1)});
}

// Returns the first two arguments, converted to `type`.
OperandPair convert_operands(Args& args, DType type, WideScalars wide_scalars) {
  const auto convert_operand = [&](size_t index) {
    const Tensor operand = args.get_tensor(index);
    const bool is_wide = (wide_scalars != WideScalars::none && args.is_number(args.get_parameter_name(index))) ||
                         (wide_scalars == WideScalars::factors && index == 1 && operand.count() == 1);
    if (!is_wide || !is_float(type) || type == DType::f64) return args.convert_tensor(operand, type);
    // This rounding is not recorded, because the range of `type` does not limit the operand.
    const PrecisionConfig& precision = args.context().precision();
    return cast(precision.mode == PrecisionConfig::Mode::exact
                    ? operand
                    : round_to(cast(operand, DType::f32), DType::f32, precision.rounding),
                type);
  };
  return {convert_operand(0), convert_operand(1)};
}

OperandPair get_operands(Args& args, WideScalars wide_scalars = WideScalars::numbers) {
  return convert_operands(args, get_operand_type(args), wide_scalars);
}

OperandPair get_float_operands(Args& args, WideScalars wide_scalars = WideScalars::numbers) {
  return convert_operands(args, promote_to_float(get_operand_type(args)), wide_scalars);
}

template <UnaryOp function>
Results run_unary(Args& args) {
  return apply(function, args.get_first_tensor());
}

template <UnaryOp function>
Results run_float_unary(Args& args) {
  return apply(function, get_float_operand(args));
}

template <Tensor (*function)(const Tensor&)>
Results run_float_function(Args& args) {
  return function(get_float_operand(args));
}

template <BinaryOp function, WideScalars wide_scalars = WideScalars::none>
Results run_binary(Args& args) {
  const auto [lhs, rhs] = get_operands(args, wide_scalars);
  return apply(function, lhs, rhs);
}

// Applies a scalar `function` elementwise, for rarely used operators that have no vectorised kernel.
template <class Function>
Tensor map_elementwise(const OperandPair& pair, Function function) {
  const Shape shape = broadcast_shapes(pair.lhs.shape(), pair.rhs.shape());
  std::vector<double> values = to_floats(pair.lhs.broadcast_to(shape));
  std::ranges::transform(values, to_floats(pair.rhs.broadcast_to(shape)), values.begin(), function);
  return Tensor::from_floats(values, shape, pair.lhs.type());
}

Results run_atan2(Args& args) {
  return map_elementwise(get_float_operands(args), [](double y, double x) { return std::atan2(y, x); });
}

Results run_copysign(Args& args) {
  return map_elementwise(get_float_operands(args), [](double lhs, double rhs) { return std::copysign(lhs, rhs); });
}

Results run_logaddexp(Args& args) { return map_elementwise(get_float_operands(args), add_logarithms); }

Tensor compute_erfc(const Tensor& x) {
  return map_elementwise({x, x}, [](double lhs, double) { return std::erfc(lhs); });
}

// The logarithm functions must be exact at powers of the base, because models apply floor to the result.
Tensor compute_log2(const Tensor& x) {
  return map_elementwise({x, x}, [](double lhs, double) { return std::log2(lhs); });
}
Tensor compute_log10(const Tensor& x) {
  return map_elementwise({x, x}, [](double lhs, double) { return std::log10(lhs); });
}

Tensor scale_by_argument(Args& args, Args::Name factor, const Tensor& x) {
  return args.get_float(factor) == 1 ? x : x * cast(args.get_tensor(factor), x.type());
}

Results run_add(Args& args) {
  const auto [lhs, rhs] = get_operands(args);
  return lhs + scale_by_argument(args, "alpha", rhs);
}

Results run_sub(Args& args) {
  const auto [lhs, rhs] = get_operands(args);
  return lhs - scale_by_argument(args, "alpha", rhs);
}

Results run_rsub(Args& args) {
  const auto [lhs, rhs] = get_operands(args);
  return rhs - scale_by_argument(args, "alpha", lhs);
}

Results run_floor_divide(Args& args) {
  const auto [lhs, rhs] = get_operands(args, WideScalars::factors);
  return compute_floor_quotient(lhs, rhs);
}

Results run_true_divide(Args& args) {
  const auto [lhs, rhs] = get_float_operands(args, WideScalars::factors);
  return lhs / rhs;
}

Results run_trunc_divide(Args& args) {
  const auto [lhs, rhs] = get_operands(args, WideScalars::factors);
  if (!is_float(lhs.type())) return lhs / rhs;
  // The quotient is rounded first, which can make it an integer.
  const DType quotient_type = rhs.count() == 1 ? get_arithmetic_type(lhs.type()) : lhs.type();
  return apply(UnaryOp::truncate, args.context().round_intermediate((lhs / rhs).with_type(quotient_type)))
      .with_type(lhs.type());
}

Results run_div(Args& args) {
  return parse_enum_argument<KernelFunction>(
      args, "rounding_mode", {{"", run_true_divide}, {"floor", run_floor_divide}, {"trunc", run_trunc_divide}})(args);
}

// A remainder of zero has the sign of the dividend, unlike Python's.
Results run_remainder(Args& args) {
  const auto [lhs, rhs] = get_operands(args, WideScalars::none);
  const Tensor result = apply(BinaryOp::floor_modulo, lhs, rhs);
  return is_float(result.type()) ? where(equal(result, 0), lhs * 0, result) : result;
}

// Exponents of +-0.5 use sqrt, which unlike pow returns NaN for -inf and preserves the sign of zero.
Results run_pow(Args& args) {
  const auto [lhs, rhs] = get_operands(args, WideScalars::none);
  const double exponent = args.is_number("exponent") ? args.get_float("exponent") : 0;
  if (std::abs(exponent) != 0.5) return apply(BinaryOp::power, lhs, rhs);
  return exponent > 0 ? apply(UnaryOp::sqrt, lhs) : reciprocal_sqrt(lhs);
}

Results run_square(Args& args) {
  const Tensor x = args.get_first_tensor();
  return cast(x * x, x.type() == DType::boolean ? DType::i64 : x.type());
}

Results run_sign(Args& args) {
  const Tensor x = args.get_first_tensor();
  return cast(is_greater_than(x, 0), x.type()) - cast(is_less_than(x, 0), x.type());
}

Results run_round(Args& args) {
  const Tensor x = args.get_first_tensor();
  const double scale = std::pow(10, args.get_float("decimals", 0));
  return scale == 1 ? apply(UnaryOp::round_even, x) : apply(UnaryOp::round_even, x * scale) / scale;
}

template <BinaryOp function>
Results run_addcmul_or_addcdiv(Args& args) {
  const DType type = args.get_promoted_type({"self", "tensor1", "tensor2"});
  const Tensor term = apply(function, args.get_tensor_as("tensor1", type), args.get_tensor_as("tensor2", type));
  return args.get_tensor_as("self", type) + scale_by_argument(args, "value", term);
}

Results run_lerp(Args& args) {
  const auto [start, end] = get_float_operands(args);
  return start + (end - start) * args.get_tensor("weight");
}

template <BinaryOp function, bool is_swapped = false>
Results run_comparison(Args& args) {
  auto [lhs, rhs] = get_operands(args);
  if (args.is_number("other")) rhs = get_comparison_operand(args, "other", lhs, lhs.type());
  return is_swapped ? apply(function, rhs, lhs) : apply(function, lhs, rhs);
}

Results run_not_equal(Args& args) {
  return apply(UnaryOp::logical_not, run_comparison<BinaryOp::equal>(args).tensors.front());
}

Results run_isfinite(Args& args) { return is_less_than(apply(UnaryOp::abs, args.get_first_tensor()), HUGE_VAL); }

template <BinaryOp function>
Results run_logical(Args& args) {
  return apply(function, cast(args.get_tensor(0), DType::boolean), cast(args.get_tensor(1), DType::boolean));
}

Results run_select_where(Args& args) {
  const DType type = args.get_promoted_type({"self", "other"});
  return where(args.get_tensor("condition"), args.get_tensor_as("self", type), args.get_tensor_as("other", type));
}

Results run_masked_fill(Args& args) {
  const Tensor x = args.get_first_tensor();
  return where(args.get_tensor("mask"), args.get_tensor_as("value", x.type()), x);
}

Results run_nan_to_num(Args& args) {
  const Tensor x = args.get_first_tensor();
  const double posinf_value = args.get_float("posinf", get_dtype_info(x.type()).highest);
  const double neginf_value = args.get_float("neginf", get_dtype_info(x.type()).lowest);
  const double nan = args.get_float("nan", 0);
  if (!is_float(x.type())) return x;
  const Tensor bounded_input = where(equal(x, HUGE_VAL), make_scalar_like(x, posinf_value),
                                     where(equal(x, -HUGE_VAL), make_scalar_like(x, neginf_value), x));
  return where(apply(UnaryOp::is_nan, x), make_scalar_like(x, nan), bounded_input);
}

constexpr OperatorDefinition kArithmeticOperators[] = {
    {"add", run_add, kCommutative},
    {"sub subtract", run_sub},
    {"rsub", run_rsub},
    {"mul multiply", run_binary<BinaryOp::multiply, WideScalars::factors>, kCommutative},
    {"div divide true_divide", run_div},
    {"floor_divide", run_floor_divide, kDiscontinuous},
    {"remainder", run_remainder},
    {"fmod", run_binary<BinaryOp::truncate_modulo>},
    {"pow", run_pow},
    {"minimum min.other", run_binary<BinaryOp::minimum>, kCommutative},
    {"maximum max.other", run_binary<BinaryOp::maximum>, kCommutative},
    {"atan2 arctan2", run_atan2},
    {"logaddexp", run_logaddexp, kCommutative},
    {"copysign", run_copysign},
    {"addcmul", run_addcmul_or_addcdiv<BinaryOp::multiply>},
    {"addcdiv", run_addcmul_or_addcdiv<BinaryOp::divide>},
    {"lerp", run_lerp},

    {"neg negative", run_unary<UnaryOp::negate>},
    {"abs absolute", run_unary<UnaryOp::abs>},
    {"square", run_square},
    {"reciprocal", run_float_function<reciprocal>},
    {"sqrt", run_float_unary<UnaryOp::sqrt>},
    {"rsqrt", run_float_function<reciprocal_sqrt>},
    {"exp", run_float_unary<UnaryOp::exp>},
    {"exp2 special_exp2", run_float_function<power_of_two>},
    {"expm1 special_expm1", run_float_unary<UnaryOp::expm1>},
    {"log", run_float_unary<UnaryOp::log>},
    {"log1p special_log1p", run_float_unary<UnaryOp::log1p>},
    {"log2", run_float_function<compute_log2>},
    {"log10", run_float_function<compute_log10>},
    {"sin", run_float_unary<UnaryOp::sin>},
    {"cos", run_float_unary<UnaryOp::cos>},
    {"tan", run_float_unary<UnaryOp::tan>},
    {"asin arcsin", run_float_unary<UnaryOp::asin>},
    {"acos arccos", run_float_unary<UnaryOp::acos>},
    {"atan arctan", run_float_unary<UnaryOp::atan>},
    {"sinh", run_float_unary<UnaryOp::sinh>},
    {"cosh", run_float_unary<UnaryOp::cosh>},
    {"tanh", run_float_unary<UnaryOp::tanh>},
    {"asinh arcsinh", run_float_unary<UnaryOp::asinh>},
    {"acosh arccosh", run_float_unary<UnaryOp::acosh>},
    {"atanh arctanh", run_float_unary<UnaryOp::atanh>},
    {"erf special_erf", run_float_unary<UnaryOp::erf>},
    {"erfc special_erfc", run_float_function<compute_erfc>},
    {"sigmoid special_expit", run_float_unary<UnaryOp::sigmoid>},

    {"sign sgn", run_sign, kDiscontinuous},
    {"floor", run_unary<UnaryOp::floor>, kDiscontinuous},
    {"ceil", run_unary<UnaryOp::ceil>, kDiscontinuous},
    {"trunc fix", run_unary<UnaryOp::truncate>, kDiscontinuous},
    {"round special_round", run_round, kDiscontinuous},
    {"eq", run_comparison<BinaryOp::equal>, kDiscontinuous | kCommutative},
    {"ne not_equal", run_not_equal, kDiscontinuous | kCommutative},
    {"lt less", run_comparison<BinaryOp::less>, kDiscontinuous},
    {"le less_equal", run_comparison<BinaryOp::less_equal>, kDiscontinuous},
    {"gt greater", run_comparison<BinaryOp::less, true>, kDiscontinuous},
    {"ge greater_equal", run_comparison<BinaryOp::less_equal, true>, kDiscontinuous},
    {"isnan", run_unary<UnaryOp::is_nan>},
    {"isinf", run_unary<UnaryOp::is_infinite>},
    {"isfinite", run_isfinite},

    {"logical_not", run_unary<UnaryOp::logical_not>},
    {"logical_and", run_logical<BinaryOp::logical_and>, kCommutative},
    {"logical_or", run_logical<BinaryOp::logical_or>, kCommutative},
    {"logical_xor", run_logical<BinaryOp::logical_xor>, kCommutative},
    {"bitwise_not", run_unary<UnaryOp::bitwise_not>},
    {"bitwise_and __and__ __iand__", run_binary<BinaryOp::bitwise_and>, kCommutative},
    {"bitwise_or __or__ __ior__", run_binary<BinaryOp::bitwise_or>, kCommutative},
    {"bitwise_xor __xor__ __ixor__", run_binary<BinaryOp::bitwise_xor>, kCommutative},
    {"bitwise_left_shift __lshift__ __ilshift__", run_binary<BinaryOp::shift_left>},
    {"bitwise_right_shift __rshift__ __irshift__", run_binary<BinaryOp::shift_right>},

    {"where", run_select_where, kDataMovement},
    {"masked_fill", run_masked_fill, kDataMovement},
    {"nan_to_num", run_nan_to_num},
};

}  // namespace

std::span<const OperatorDefinition> get_arithmetic_operators() { return kArithmeticOperators; }

}  // namespace tensorblame::aten
