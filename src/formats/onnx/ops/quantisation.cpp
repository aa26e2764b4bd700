#include <algorithm>

#include "formats/onnx/ops/common.h"
#include "formats/onnx/ops/tables.h"
#include "kernels/activation.h"
#include "kernels/convert.h"
#include "kernels/dequantise.h"
#include "kernels/elementwise.h"
#include "kernels/reduce.h"
#include "kernels/tensor_manipulation.h"

namespace tensorblame::onnx {
namespace {

// Returns a per-tensor or per-`axis` scale or zero point for `x`, or an empty Tensor if it is absent.
Tensor get_quantisation_parameter(const OperatorContext& context, int input_index, const Tensor& x, int64_t axis) {
  const Tensor values = context.optional_input(input_index);
  if (!values || values.count() == 1) return values ? reshape(values, {}) : values;
  return values.rank() == 1 ? align_to_axis(values, axis, x.rank()) : values;
}

// Returns the zero point of input `index`, which has its scale at `index + 1` and its zero point at `index + 2`.
Tensor get_input_zero_point(const OperatorContext& context, int index, const Tensor& x, int64_t axis) {
  return get_effective_zero_point(x, context.input(index + 1), get_quantisation_parameter(context, index + 2, x, axis));
}

struct QuantisationParameters {
  Tensor scale;
  Tensor zero_point;
};

// Returns the scale and zero point of QuantizeLinear or DequantizeLinear, broadcastable to input 0.
QuantisationParameters read_linear_parameters(OperatorContext& context) {
  const Tensor& x = context.input(0);
  const Tensor& scale = context.input(1);
  const int64_t axis = read_int_attribute(context, "axis", 1);
  const int64_t block_size = read_int_attribute(context, "block_size", 0);
  if (block_size == 0 || scale.count() == 1)
    return {get_quantisation_parameter(context, 1, x, axis), get_quantisation_parameter(context, 2, x, axis)};
  require_rank(scale, x.rank(), "a scale for blocks");
  const auto expand_parameter = [&](const Tensor& values) {
    return expand_blocks(values, axis, block_size, x.size(axis));
  };
  return {expand_parameter(scale), context.has_input(2) ? expand_parameter(context.input(2)) : Tensor()};
}

void quantise_linear(OperatorContext& context) {
  const auto [scale, zero_point] = read_linear_parameters(context);
  const DType type = read_dtype_attribute(context, "output_dtype", zero_point ? zero_point.type() : DType::u8);
  // Before opset 23, the division type is unspecified. Most runtimes use float32, which is at least as precise.
  const DType division_type =
      read_dtype_attribute(context, "precision", context.precision().spec_variant == 0 ? scale.type() : DType::f32);
  context.set_output(context.quantise(context.input(0), scale.with_type(division_type), zero_point, type,
                                      context.get_bool_attribute("saturate", true)));
}

void dequantise_linear(OperatorContext& context) {
  const auto [scale, zero_point] = read_linear_parameters(context);
  const Tensor dequantised_values = dequantise_weight(context.input(0), scale, zero_point);
  context.set_output(
      cast(dequantised_values, read_dtype_attribute(context, "output_dtype", dequantised_values.type())));
}

struct DynamicQuantisationResult {
  Tensor quantised_values;
  Tensor scale;
  Tensor zero_point;
};

// Quantises `x` to uint8 over its range, extended to include zero.
DynamicQuantisationResult quantise_dynamically(OperatorContext& context, const Tensor& x) {
  const Shape axes = make_axis_range(0, x.rank());
  const double min_value = std::min(to_float(reduce(Reduction::minimum, x, axes)), 0.0);
  const double max_value = std::max(to_float(reduce(Reduction::maximum, x, axes)), 0.0);
  const auto round_to_float32 = [&](double value) {
    return context.round_intermediate(Tensor::scalar(value, DType::f32));
  };
  const Tensor scale =
      round_to_float32(max_value == min_value ? 1 : to_float(round_to_float32(max_value - min_value)) / 255);
  Tensor zero_point = clamp(round_to_float32(-min_value / to_float(scale)), 0, 255);
  if (context.precision().mode == PrecisionConfig::Mode::declared)
    zero_point = as_ints(apply(UnaryOp::round_even, zero_point));
  zero_point = zero_point.with_type(DType::u8);
  return {context.quantise(x, scale, zero_point, DType::u8), scale, zero_point};
}

void run_dynamic_quantise_linear(OperatorContext& context) {
  const DynamicQuantisationResult result = quantise_dynamically(context, get_float_input(context, 0));
  context.set_output(0, result.quantised_values);
  context.set_output(1, result.scale);
  context.set_output(2, result.zero_point);
}

// Returns `x - zero_point` in the type that its products accumulate in. Float64 is exact for 8-bit operands, and also
// supports unrounded operands.
Tensor get_centred_levels(const OperatorContext& context, const Tensor& x, const Tensor& zero_point) {
  const bool is_approximate = context.precision().mode == PrecisionConfig::Mode::approximate;
  return as_floats(subtract_zero_point(x, zero_point)).with_type(is_approximate ? DType::f32 : DType::f64);
}

Tensor compute_integer_matmul(const OperatorContext& context, const Tensor& a, const Tensor& a_zero_point,
                              const Tensor& b, const Tensor& b_zero_point) {
  const Tensor levels = get_centred_levels(context, a, a_zero_point);
  return matmul(levels, subtract_zero_point(b, b_zero_point), context.select_accumulator(levels.type()));
}

Tensor compute_integer_convolution(OperatorContext& context, const Tensor& x, const Tensor& x_zero_point,
                                   const Tensor& weight, const Tensor& weight_zero_point, const Tensor& bias) {
  return compute_convolution(context, get_centred_levels(context, x, x_zero_point),
                             subtract_zero_point(weight, weight_zero_point), bias);
}

void set_int32_output(OperatorContext& context, const Tensor& sums) {
  const bool is_unrounded = is_float(context.input(0).storage()) || is_float(context.input(1).storage());
  context.set_output((is_unrounded ? sums : as_ints(sums)).with_type(DType::i32));
}

void matmul_integer(OperatorContext& context) {
  const Tensor& a = context.input(0);
  const Tensor& b = context.input(1);
  set_int32_output(context, compute_integer_matmul(context, a, get_quantisation_parameter(context, 2, a, -2), b,
                                                   get_quantisation_parameter(context, 3, b, -1)));
}

void conv_integer(OperatorContext& context) {
  const Tensor& x = context.input(0);
  const Tensor& weight = context.input(1);
  set_int32_output(context, compute_integer_convolution(context, x, get_quantisation_parameter(context, 2, x, 1),
                                                        weight, get_quantisation_parameter(context, 3, weight, 0), {}));
}

Tensor get_required_scale(const OperatorContext& context, int input_index, const Tensor& x, int64_t axis) {
  if (!context.has_input(input_index)) fail("the scale at input {} is missing", input_index);
  return get_quantisation_parameter(context, input_index, x, axis);
}

// Quantises the output with the scale at `scale_index` and the zero point at `scale_index + 1`.
void set_quantised_output(OperatorContext& context, const Tensor& dequantised_values, int scale_index) {
  const Tensor zero_point = get_quantisation_parameter(context, scale_index + 1, dequantised_values, -1);
  const Tensor scale = get_required_scale(context, scale_index, dequantised_values, -1).with_type(DType::f32);
  context.set_output(
      context.quantise(dequantised_values, scale, zero_point, (zero_point ? zero_point : context.input(0)).type()));
}

// Dequantises input `index` with the scale at `index + 1` and the zero point at `index + 2`.
Tensor dequantise_input(const OperatorContext& context, int index) {
  const Tensor& x = context.input(index);
  return dequantise(x, get_required_scale(context, index + 1, x, -1),
                    get_quantisation_parameter(context, index + 2, x, -1));
}

void qlinear_matmul(OperatorContext& context) {
  const Tensor& a = context.input(0);
  const Tensor& b = context.input(3);
  const Tensor sums = compute_integer_matmul(context, a, get_input_zero_point(context, 0, a, -2), b,
                                             get_input_zero_point(context, 3, b, -1));
  set_quantised_output(context, sums * (get_required_scale(context, 1, a, -2) * get_required_scale(context, 4, b, -1)),
                       6);
}

void run_quantised_convolution(OperatorContext& context, int64_t channel_axis) {
  const Tensor x = move_axis(context.input(0), channel_axis, 1);
  const Tensor& weight = context.input(3);
  const Tensor sums =
      compute_integer_convolution(context, x, get_input_zero_point(context, 0, x, 1), weight,
                                  get_input_zero_point(context, 3, weight, 0), context.optional_input(8));
  const Tensor y = sums * (get_required_scale(context, 1, sums, 1) * get_required_scale(context, 4, sums, 1));
  set_quantised_output(context, move_axis(y, 1, channel_axis), 6);
}

void qlinear_conv(OperatorContext& context) { run_quantised_convolution(context, 1); }

void qlinear_conv_with_layout(OperatorContext& context) {
  run_quantised_convolution(context, read_channel_axis(context));
}

template <BinaryOp function>
void qlinear_binary(OperatorContext& context) {
  set_quantised_output(context, apply(function, dequantise_input(context, 0), dequantise_input(context, 3)), 6);
}

void qlinear_sigmoid(OperatorContext& context) {
  set_quantised_output(context, apply(UnaryOp::sigmoid, dequantise_input(context, 0)), 3);
}

void qlinear_leaky_relu(OperatorContext& context) {
  set_quantised_output(
      context, leaky_relu(dequantise_input(context, 0), Tensor::scalar(read_float_attribute(context, "alpha", 0.01F))),
      3);
}

void qlinear_softmax(OperatorContext& context) {
  const Tensor x = dequantise_input(context, 0);
  const int64_t axis = read_int_attribute(context, "axis", -1);
  const bool flatten_trailing_axes = context.get_attribute<int64_t>("opset") < 13;
  const Tensor probabilities =
      flatten_trailing_axes ? softmax(flatten(x, normalise_axis(axis, x.rank())), 1) : softmax(x, axis);
  set_quantised_output(context, reshape(probabilities, x.shape()), 3);
}

void qlinear_average_pool(OperatorContext& context) {
  const int64_t channel_axis = read_channel_axis(context);
  const Tensor y = compute_average_pool(context, move_axis(dequantise_input(context, 0), channel_axis, 1));
  set_quantised_output(context, move_axis(y, 1, channel_axis), 3);
}

void qlinear_reduce_mean(OperatorContext& context) {
  const auto axes = context.get_attribute<Shape>("axes");
  const Tensor means = reduce(Reduction::mean, dequantise_input(context, 0), axes);
  set_quantised_output(context, context.get_bool_attribute("keepdims", true) ? means : squeeze(means, axes), 3);
}

void qlinear_where(OperatorContext& context) {
  set_quantised_output(context, where(context.input(0), dequantise_input(context, 1), dequantise_input(context, 4)), 7);
}

void qlinear_global_average_pool(OperatorContext& context) {
  const Tensor x = dequantise_input(context, 0);
  const Shape axes =
      context.get_bool_attribute("channels_last") ? make_axis_range(1, x.rank() - 1) : make_axis_range(2, x.rank());
  set_quantised_output(context, reduce(Reduction::mean, x, axes), 3);
}

void qlinear_concat(OperatorContext& context) {
  std::vector<Tensor> inputs;
  for (int index = 2; index < context.input_count(); index += 3) inputs.push_back(dequantise_input(context, index));
  set_quantised_output(context, concatenate(inputs, context.get_attribute<int64_t>("axis")), 0);
}

void quantised_gemm(OperatorContext& context) {
  const Tensor a = context.get_bool_attribute("transA") ? context.input(0).swap_axes(0, 1) : context.input(0);
  const Tensor b = context.get_bool_attribute("transB") ? context.input(3).swap_axes(0, 1) : context.input(3);
  Tensor sums = compute_integer_matmul(context, a, get_input_zero_point(context, 0, a, 0), b,
                                       get_input_zero_point(context, 3, b, 1));
  if (context.has_input(6)) sums = sums + context.input(6);
  const Tensor dequantised_values =
      sums * (get_float_input(context, 1) * context.input(4) * read_float_attribute(context, "alpha", 1));
  if (context.has_input(7)) return set_quantised_output(context, dequantised_values, 7);
  context.set_output(context.round_intermediate(dequantised_values.with_type(DType::f32)));
}

void set_output_with_bias(OperatorContext& context, const Tensor& product, int bias_index, DType type) {
  context.set_output((context.has_input(bias_index) ? product + context.input(bias_index) : product).with_type(type));
}

void matmul_integer_to_float(OperatorContext& context) {
  const Tensor& a = context.input(0);
  const Tensor& b = context.input(1);
  const Tensor sums = compute_integer_matmul(context, a, get_quantisation_parameter(context, 4, a, -1), b,
                                             get_quantisation_parameter(context, 5, b, -1));
  set_output_with_bias(context, sums * (get_float_input(context, 2) * context.input(3)), 6, context.input(2).type());
}

void dynamic_quantise_matmul(OperatorContext& context) {
  const DynamicQuantisationResult a = quantise_dynamically(context, get_float_input(context, 0));
  const Tensor& b = context.input(1);
  const Tensor sums = compute_integer_matmul(context, a.quantised_values, a.zero_point, b,
                                             get_quantisation_parameter(context, 3, b, -1));
  set_output_with_bias(context, sums * (a.scale * context.input(2)), 4, context.input(0).type());
}

constexpr OperatorDefinition kQuantisationOperators[] = {
    {10, {"QuantizeLinear", quantise_linear, kQuantises | kHasSpecVariants}},
    {10, {"DequantizeLinear", dequantise_linear, kDequantises}},
    {11, {"DynamicQuantizeLinear", run_dynamic_quantise_linear, kQuantises}},
    {10, {"MatMulInteger", matmul_integer, kContraction}},
    {10, {"ConvInteger", conv_integer, kContraction}},
    {10, {"QLinearMatMul", qlinear_matmul, kContraction | kQuantises}},
    {10, {"QLinearConv", qlinear_conv, kContraction | kQuantises}},
    {1, {"QuantizeLinear", quantise_linear, kQuantises | kHasSpecVariants}, kMicrosoft},
    {1, {"DequantizeLinear", dequantise_linear, kDequantises}, kMicrosoft},
    {1, {"QGemm", quantised_gemm, kContraction | kQuantises}, kMicrosoft},
    {1, {"QLinearConv", qlinear_conv_with_layout, kContraction | kQuantises}, kMicrosoft},
    {1, {"QLinearReduceMean", qlinear_reduce_mean, kQuantises}, kMicrosoft},
    {1, {"QLinearWhere", qlinear_where, kQuantises}, kMicrosoft},
    {1, {"QLinearAdd", qlinear_binary<BinaryOp::add>, kQuantises}, kMicrosoft},
    {1, {"QLinearMul", qlinear_binary<BinaryOp::multiply>, kQuantises}, kMicrosoft},
    {1, {"QLinearSigmoid", qlinear_sigmoid, kQuantises}, kMicrosoft},
    {1, {"QLinearLeakyRelu", qlinear_leaky_relu, kQuantises}, kMicrosoft},
    {1, {"QLinearSoftmax", qlinear_softmax, kQuantises}, kMicrosoft},
    {1, {"QLinearAveragePool", qlinear_average_pool, kQuantises}, kMicrosoft},
    {1, {"QLinearGlobalAveragePool", qlinear_global_average_pool, kQuantises}, kMicrosoft},
    {1, {"QLinearConcat", qlinear_concat, kQuantises}, kMicrosoft},
    {1, {"MatMulIntegerToFloat", matmul_integer_to_float, kContraction}, kMicrosoft},
    {1, {"DynamicQuantizeMatMul", dynamic_quantise_matmul, kContraction}, kMicrosoft},
};

}  // namespace

Tensor fake_quantise_dynamically(OperatorContext& context, const Tensor& x) {
  const DynamicQuantisationResult result = quantise_dynamically(context, x);
  return dequantise(result.quantised_values, result.scale, result.zero_point).with_type(x.type());
}

std::span<const OperatorDefinition> get_quantisation_operators() { return kQuantisationOperators; }

}  // namespace tensorblame::onnx
