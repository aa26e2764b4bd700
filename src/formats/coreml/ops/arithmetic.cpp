#include <cmath>

#include "formats/coreml/ops/common.h"
#include "formats/coreml/ops/tables.h"
#include "formats/reductions.h"
#include "kernels/activation.h"
#include "kernels/convert.h"
#include "kernels/deferred.h"
#include "kernels/elementwise.h"
#include "kernels/memory_order.h"
#include "kernels/reduce.h"
#include "kernels/tensor_manipulation.h"

namespace tensorblame::coreml {
namespace {

template <UnaryOp function>
void run_float_unary(OperatorContext& context) {
  context.set_output(apply(function, get_float_input(context, 0)));
}

// Preserves the memory layout of a large transposed `x`, so that scaled or masked attention scores keep einsum's
// layout.
Tensor apply_binary_preserving_layout(BinaryOp function, const Tensor& x, const Tensor& y) {
  if (!is_large_and_transposed(x) || y.count() >= x.count() || broadcast_shapes(x.shape(), y.shape()) != x.shape())
    return apply(function, x, y);
  const Tensor permuted_y = y.broadcast_to(x.shape()).permute(get_memory_order(x));
  return map_in_memory_order(x, [&](const Tensor& permuted_x) { return apply(function, permuted_x, permuted_y); });
}

void multiply(OperatorContext& context) {
  context.set_output(apply_binary_preserving_layout(BinaryOp::multiply, context.input(0), context.input(1)));
}

// The sum of two compressed weights, such as a palettised part and its sparse outliers, stays compressed.
void add(OperatorContext& context) {
  const Tensor x = context.input(0);
  const Tensor y = context.input(1);
  if (x.shape() != y.shape() || x.rank() == 0 || !is_expandable_by_panels(x, 0) || !is_expandable_by_panels(y, 0))
    return context.set_output(apply_binary_preserving_layout(BinaryOp::add, x, y));
  const auto compute_rows = [=](int64_t first_row, int64_t row_count) {
    return expand_rows(x, first_row, row_count) + expand_rows(y, first_row, row_count);
  };
  context.set_output(make_deferred_tensor_by_rows(compute_rows, x.size(0), {x, y}));
}

void not_equal(OperatorContext& context) {
  context.set_output(apply(UnaryOp::logical_not, apply(BinaryOp::equal, context.input(0), context.input(1))));
}

void floor_divide(OperatorContext& context) {
  const Tensor& x = context.input(0);
  const Tensor& y = context.input(1);
  context.set_output(is_float(x.type()) ? apply(UnaryOp::floor, x / y) : compute_floor_quotient(x, y));
}

void square(OperatorContext& context) { context.set_output(context.input(0) * context.input(0)); }

void run_exp2(OperatorContext& context) { context.set_output(power_of_two(context.input(0))); }

Tensor add_epsilon(OperatorContext& context, float default_value) {
  return get_float_input(context, 0) + read_float_attribute(context, "epsilon", default_value);
}

void inverse(OperatorContext& context) { context.set_output(reciprocal(add_epsilon(context, 1e-4F))); }

void run_rsqrt(OperatorContext& context) { context.set_output(reciprocal_sqrt(add_epsilon(context, 1e-12F))); }

void run_log(OperatorContext& context) { context.set_output(apply(UnaryOp::log, add_epsilon(context, 1e-45F))); }

void run_cast(OperatorContext& context) {
  context.set_output(cast(context.input(0), read_dtype_attribute(context, "dtype")));
}

void run_clip(OperatorContext& context) {
  context.set_output(clamp_and_record(context, context.input(0), context.input(1), context.input(2)));
}

void threshold(OperatorContext& context) {
  context.set_output(clamp_and_record(context, context.input(0), context.input(1), {}));
}

void run_relu6(OperatorContext& context) {
  const Tensor& x = context.input(0);
  context.set_output(clamp_and_record(context, x, Tensor::scalar(0, x.type()), Tensor::scalar(6, x.type())));
}

template <Tensor (*function)(const Tensor&, double)>
void run_with_alpha(OperatorContext& context) {
  context.set_output(function(get_float_input(context, 0), context.get_attribute<double>("alpha")));
}

template <Tensor (*function)(const Tensor&, double, double)>
void run_with_alpha_and_beta(OperatorContext& context) {
  const auto alpha = context.get_attribute<double>("alpha");
  context.set_output(function(get_float_input(context, 0), alpha, context.get_attribute<double>("beta")));
}

Tensor apply_leaky_relu(const Tensor& x, double alpha) { return leaky_relu(x, Tensor::scalar(alpha)); }

Tensor apply_clamped_relu(const Tensor& x, double alpha, double beta) {
  return clamp(apply_leaky_relu(x, alpha), -HUGE_VAL, beta);
}

// Unlike ONNX's ThresholdedRelu, this function retains a value that equals alpha.
Tensor apply_inclusive_thresholded_relu(const Tensor& x, double alpha) {
  return thresholded_relu(x, std::nextafter(alpha, -HUGE_VAL));
}

Tensor broadcast_channel_parameter(const OperatorContext& context, int input_index) {
  return align_to_axis(context.input(input_index), 1, context.input(0).rank()).broadcast_to(context.input(0).shape());
}

void prelu(OperatorContext& context) {
  context.set_output(leaky_relu(get_float_input(context, 0), broadcast_channel_parameter(context, 1)));
}

void parametric_softplus(OperatorContext& context) {
  context.set_output(apply(UnaryOp::softplus, get_float_input(context, 0) * broadcast_channel_parameter(context, 2)) *
                     broadcast_channel_parameter(context, 1));
}

void silu(OperatorContext& context) { context.set_output(swish(get_float_input(context, 0), 1)); }

void run_softsign(OperatorContext& context) { context.set_output(softsign(get_float_input(context, 0))); }

void gelu(OperatorContext& context) {
  const Tensor& x = get_float_input(context, 0);
  const auto function = read_enum_attribute<UnaryOp>(context, "mode",
                                                     {{"EXACT", UnaryOp::gelu},
                                                      {"TANH_APPROXIMATION", UnaryOp::gelu_tanh},
                                                      {"SIGMOID_APPROXIMATION", UnaryOp::sigmoid}});
  context.set_output(function == UnaryOp::sigmoid ? swish(x, 1.702) : apply(function, x));
}

void run_softmax(OperatorContext& context) {
  context.set_output(softmax(get_float_input(context, 0), read_int_attribute(context, "axis", -1)));
}

using namespace reductions;

template <ReduceFunction kernel>
void run_reduction(OperatorContext& context) {
  const Shape axes = get_axes_or_all(context);
  set_reduced_output(context, kernel, axes, context.get_bool_attribute("keep_dims"));
}

constexpr OperatorDefinition kArithmeticOperators[] = {
    {15, {"add", add, kCommutative}, "x y"},
    {15, {"sub", run_binary<BinaryOp::subtract>}, "x y"},
    {15, {"mul", multiply, kCommutative}, "x y"},
    {15, {"real_div", run_binary<BinaryOp::divide>}, "x y"},
    {15, {"pow", run_binary<BinaryOp::power>}, "x y"},
    {15, {"mod", run_binary<BinaryOp::floor_modulo>}, "x y"},
    {15, {"minimum", run_binary<BinaryOp::minimum>, kCommutative}, "x y"},
    {15, {"maximum", run_binary<BinaryOp::maximum>, kCommutative}, "x y"},

    {15, {"abs", run_unary<UnaryOp::abs>}, "x"},
    {15, {"square", square}, "x"},
    {15, {"inverse", inverse}, "x"},
    {15, {"sqrt", run_float_unary<UnaryOp::sqrt>}, "x"},
    {15, {"rsqrt", run_rsqrt}, "x"},
    {15, {"exp", run_float_unary<UnaryOp::exp>}, "x"},
    {15, {"exp2", run_exp2}, "x"},
    {15, {"log", run_log}, "x"},
    {15, {"erf", run_float_unary<UnaryOp::erf>}, "x"},
    {15, {"sin", run_float_unary<UnaryOp::sin>}, "x"},
    {15, {"cos", run_float_unary<UnaryOp::cos>}, "x"},
    {15, {"tan", run_float_unary<UnaryOp::tan>}, "x"},
    {15, {"asin", run_float_unary<UnaryOp::asin>}, "x"},
    {15, {"acos", run_float_unary<UnaryOp::acos>}, "x"},
    {15, {"atan", run_float_unary<UnaryOp::atan>}, "x"},
    {15, {"sinh", run_float_unary<UnaryOp::sinh>}, "x"},
    {15, {"cosh", run_float_unary<UnaryOp::cosh>}, "x"},
    {15, {"tanh", run_float_unary<UnaryOp::tanh>}, "x"},
    {15, {"atanh", run_float_unary<UnaryOp::atanh>}, "x"},

    {15, {"sign", run_unary<UnaryOp::sign>, kDiscontinuous}, "x"},
    {15, {"floor", run_unary<UnaryOp::floor>, kDiscontinuous}, "x"},
    {15, {"ceil", run_unary<UnaryOp::ceil>, kDiscontinuous}, "x"},
    {15, {"round", run_unary<UnaryOp::round_even>, kDiscontinuous}, "x"},
    {15, {"floor_div", floor_divide, kDiscontinuous}, "x y"},
    {15, {"equal", run_binary<BinaryOp::equal>, kDiscontinuous | kCommutative}, "x y"},
    {15, {"not_equal", not_equal, kDiscontinuous | kCommutative}, "x y"},
    {15, {"less", run_binary<BinaryOp::less>, kDiscontinuous}, "x y"},
    {15, {"less_equal", run_binary<BinaryOp::less_equal>, kDiscontinuous}, "x y"},
    {15, {"greater", run_swapped_binary<BinaryOp::less>, kDiscontinuous}, "x y"},
    {15, {"greater_equal", run_swapped_binary<BinaryOp::less_equal>, kDiscontinuous}, "x y"},

    {15, {"logical_not", run_unary<UnaryOp::logical_not>}, "x"},
    {15, {"logical_and", run_binary<BinaryOp::logical_and>, kCommutative}, "x y"},
    {15, {"logical_or", run_binary<BinaryOp::logical_or>, kCommutative}, "x y"},
    {15, {"logical_xor", run_binary<BinaryOp::logical_xor>, kCommutative}, "x y"},
    {15, {"select", run_where, kDataMovement}, "cond a b"},
    {15, {"cast", run_cast, kAlias}, "x"},

    {15, {"clip", run_clip, kClamps}, "x alpha beta"},
    {15, {"threshold", threshold, kClamps}, "x alpha"},
    {15, {"relu", run_relu, kClamps}, "x"},
    {15, {"relu6", run_relu6, kClamps}, "x"},
    {15, {"leaky_relu", run_with_alpha<apply_leaky_relu>}, "x"},
    {15, {"thresholded_relu", run_with_alpha<apply_inclusive_thresholded_relu>}, "x"},
    {15, {"elu", run_with_alpha<elu>}, "x"},
    {15, {"clamped_relu", run_with_alpha_and_beta<apply_clamped_relu>}, "x"},
    {15, {"linear_activation", run_with_alpha_and_beta<scale_and_shift>}, "x"},
    {15, {"scaled_tanh", run_with_alpha_and_beta<scaled_tanh>}, "x"},
    {15, {"sigmoid_hard", run_with_alpha_and_beta<hard_sigmoid>}, "x"},
    {15, {"prelu", prelu}, "x alpha"},
    {15, {"softplus_parametric", parametric_softplus}, "x alpha beta"},
    {15, {"sigmoid", run_float_unary<UnaryOp::sigmoid>}, "x"},
    {15, {"softplus", run_float_unary<UnaryOp::softplus>}, "x"},
    {15, {"softsign", run_softsign}, "x"},
    {15, {"silu", silu}, "x"},
    {15, {"gelu", gelu}, "x"},
    {15, {"softmax", run_softmax, kReduction}, "x"},

    {15, {"reduce_sum", run_reduction<apply_reduction<Reduction::sum>>, kReduction}, "x"},
    {15, {"reduce_mean", run_reduction<apply_reduction<Reduction::mean>>, kReduction}, "x"},
    {15, {"reduce_prod", run_reduction<apply_reduction<Reduction::product>>}, "x"},
    {15, {"reduce_min", run_reduction<apply_reduction<Reduction::minimum>>}, "x"},
    {15, {"reduce_max", run_reduction<apply_reduction<Reduction::maximum>>}, "x"},
    {15, {"reduce_sum_square", run_reduction<sum_of_squares>, kReduction}, "x"},
    {15, {"reduce_l1_norm", run_reduction<l1_norm>, kReduction}, "x"},
    {15, {"reduce_l2_norm", run_reduction<l2_norm>, kReduction}, "x"},
    {15, {"reduce_log_sum", run_reduction<log_sum>, kReduction}, "x"},
    {15, {"reduce_log_sum_exp", run_reduction<log_sum_exp_f64>, kReduction}, "x"},
};

}  // namespace

std::span<const OperatorDefinition> get_arithmetic_operators() { return kArithmeticOperators; }

}  // namespace tensorblame::coreml
