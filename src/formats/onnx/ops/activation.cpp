#include <algorithm>
#include <cctype>
#include <cfloat>
#include <cmath>

#include "formats/onnx/ops/common.h"
#include "formats/onnx/ops/tables.h"
#include "kernels/activation.h"
#include "kernels/convert.h"
#include "kernels/elementwise.h"
#include "kernels/indexing.h"
#include "kernels/ordering.h"
#include "kernels/reduce.h"
#include "kernels/tensor_manipulation.h"

namespace tensorblame::onnx {
namespace {

template <UnaryOp function>
Tensor apply_unary_activation(const Tensor& x, double /*alpha*/, double /*beta*/) {
  return apply(function, x);
}

constexpr NamedActivation kNamedActivations[] = {
    {"Relu", [](const Tensor& x, double, double) { return relu(x); }},
    {"Tanh", apply_unary_activation<UnaryOp::tanh>},
    {"Sigmoid", apply_unary_activation<UnaryOp::sigmoid>},
    {"Softplus", apply_unary_activation<UnaryOp::softplus>},
    {"Softsign", [](const Tensor& x, double, double) { return softsign(x); }},
    {"LeakyRelu", [](const Tensor& x, double a, double) { return leaky_relu(x, Tensor::scalar(a)); }, 1, 0.01F},
    {"ThresholdedRelu", [](const Tensor& x, double a, double) { return thresholded_relu(x, a); }, 1, 1},
    {"Elu", [](const Tensor& x, double a, double) { return elu(x, a); }, 1, 1},
    {"Selu", [](const Tensor& x, double a, double gamma) { return elu(x, a) * gamma; }, 2, 1.67326319F, 1.05070102F},
    {"HardSigmoid", hard_sigmoid, 2, 0.2F, 0.5F},
    {"HardSwish", [](const Tensor& x, double, double) { return hard_swish(x); }},
    {"Affine", scale_and_shift, 2, 1, 0},
    {"ScaledTanh", scaled_tanh, 2, 1, 1},
    {"Clip", [](const Tensor& x, double low, double high) { return clamp(x, low, high); }, 2, -FLT_MAX, FLT_MAX},
};

constexpr size_t get_activation_index(std::string_view name) {
  return std::ranges::find(kNamedActivations, name, &NamedActivation::name) - kNamedActivations;
}

template <size_t index>
void run_named_activation(OperatorContext& context) {
  const NamedActivation& activation = kNamedActivations[index];
  const double alpha = activation.parameter_count > 0 ? read_float_attribute(context, "alpha", activation.alpha) : 0;
  const double beta = activation.parameter_count > 1 ? read_float_attribute(context, "beta", activation.beta) : 0;
  context.set_output(activation.function(get_float_input(context, 0), alpha, beta));
}

void clip_6(OperatorContext& context) {
  const double low = read_float_attribute(context, "min", -FLT_MAX);
  context.set_output(clamp_and_record(context, context.input(0), Tensor::scalar(low),
                                      Tensor::scalar(read_float_attribute(context, "max", FLT_MAX))));
}

void clip_11(OperatorContext& context) {
  context.set_output(clamp_and_record(context, context.input(0), context.optional_input(1), context.optional_input(2)));
}

void prelu(OperatorContext& context) {
  context.set_output(leaky_relu(context.input(0), context.input(1).broadcast_to(context.input(0).shape())));
}

// Before opset 7, a rank-1 `slope` has one element per channel.
void prelu_6(OperatorContext& context) {
  const Tensor& x = context.input(0);
  const Tensor& slope = context.input(1);
  const bool per_channel = slope.rank() == 1 && x.rank() > 1;
  context.set_output(leaky_relu(x, (per_channel ? align_to_axis(slope, 1, x.rank()) : slope).broadcast_to(x.shape())));
}

void selu(OperatorContext& context) {
  const NamedActivation& activation = get_activation("Selu");
  const double alpha = read_float_attribute(context, "alpha", activation.alpha);
  const double gamma = read_float_attribute(context, "gamma", activation.beta);
  context.set_output(activation.function(get_float_input(context, 0), alpha, gamma));
}

void celu(OperatorContext& context) {
  const Tensor& x = get_float_input(context, 0);
  const double alpha = read_float_attribute(context, "alpha", 1);
  context.set_output(relu(x) + clamp(apply(UnaryOp::expm1, x / alpha) * alpha, -HUGE_VAL, 0));
}

void run_mish(OperatorContext& context) { context.set_output(mish(get_float_input(context, 0))); }

void shrink(OperatorContext& context) {
  const Tensor x = cast(context.input(0), DType::f64);
  const Tensor threshold = Tensor::scalar(read_float_attribute(context, "lambd", 0.5F));
  const double bias = read_float_attribute(context, "bias", 0);
  const Tensor positive_branch = where(apply(BinaryOp::less, threshold, x), x - bias, Tensor::scalar(0));
  context.set_output(
      cast(where(apply(BinaryOp::less, x, -threshold), x + bias, positive_branch), context.input(0).type()));
}

Tensor compute_gelu(OperatorContext& context) {
  return apply(
      read_enum_attribute<UnaryOp>(context, "approximate", {{"none", UnaryOp::gelu}, {"tanh", UnaryOp::gelu_tanh}}),
      get_float_input(context, 0));
}

Tensor compute_swish(OperatorContext& context) {
  return swish(get_float_input(context, 0), read_float_attribute(context, "alpha", 1));
}

template <Tensor (*activation)(OperatorContext&)>
void run_activation(OperatorContext& context) {
  context.set_output(activation(context));
}

template <Tensor (*activation)(OperatorContext&)>
void run_gated_activation(OperatorContext& context) {
  require_shape(context.input(1), context.input(0).shape(), "the second input");
  context.set_output(activation(context) * context.input(1));
}

template <UnaryOp function>
void run_biased_activation(OperatorContext& context) {
  const Tensor& x = get_float_input(context, 0);
  context.set_output(apply(function, context.has_input(1) ? x + context.input(1) : x));
}

void quick_gelu(OperatorContext& context) {
  context.set_output(swish(get_float_input(context, 0), read_float_attribute(context, "alpha", 1.702F)));
}

Tensor hardmax(const Tensor& x, int64_t axis) {
  if (x.size(axis) == 0) return x;
  return cast(one_hot(select(find_extremum_index(x, axis, true), axis, 0), x.size(axis), axis), x.type());
}

// Before opset 13, Softmax, LogSoftmax and Hardmax flatten all axes from `axis` onward.
template <Tensor (*function)(const Tensor&, int64_t)>
void run_on_trailing_axes(OperatorContext& context) {
  const Tensor& x = get_float_input(context, 0);
  const int axis = normalise_axis(read_int_attribute(context, "axis", 1), x.rank());
  context.set_output(axis == x.rank() - 1 ? function(x, axis) : reshape(function(flatten(x, axis), 1), x.shape()));
}

template <Tensor (*function)(const Tensor&, int64_t)>
void run_on_single_axis(OperatorContext& context) {
  context.set_output(function(get_float_input(context, 0), read_int_attribute(context, "axis", -1)));
}

constexpr OperatorDefinition kActivationOperators[] = {
    {6, {"Relu", run_relu, kClamps}},
    {6, {"Clip", clip_6, kClamps}},
    {11, {"Clip", clip_11, kClamps}},
    {6, {"Sigmoid", run_named_activation<get_activation_index("Sigmoid")>}},
    {1, {"Softplus", run_named_activation<get_activation_index("Softplus")>}},
    {1, {"Softsign", run_named_activation<get_activation_index("Softsign")>}},
    {6, {"LeakyRelu", run_named_activation<get_activation_index("LeakyRelu")>}},
    {10, {"ThresholdedRelu", run_named_activation<get_activation_index("ThresholdedRelu")>}},
    {6, {"Elu", run_named_activation<get_activation_index("Elu")>}},
    {6, {"HardSigmoid", run_named_activation<get_activation_index("HardSigmoid")>}},
    {14, {"HardSwish", run_named_activation<get_activation_index("HardSwish")>}},
    {6, {"PRelu", prelu_6}},
    {7, {"PRelu", prelu}},
    {6, {"Selu", selu}},
    {12, {"Celu", celu}},
    {18, {"Mish", run_mish}},
    {9, {"Shrink", shrink}},
    {20, {"Gelu", run_activation<compute_gelu>}},
    {24, {"Swish", run_activation<compute_swish>}},
    {29, {"GeGLU", run_gated_activation<compute_gelu>}},
    {28, {"SwiGLU", run_gated_activation<compute_swish>}},
    {1, {"Softmax", run_on_trailing_axes<softmax>, kReduction}},
    {13, {"Softmax", run_on_single_axis<softmax>, kReduction}},
    {1, {"LogSoftmax", run_on_trailing_axes<log_softmax>, kReduction}},
    {13, {"LogSoftmax", run_on_single_axis<log_softmax>, kReduction}},
    {1, {"Hardmax", run_on_trailing_axes<hardmax>, kDiscontinuous}},
    {13, {"Hardmax", run_on_single_axis<hardmax>, kDiscontinuous}},
    {1, {"Gelu", run_biased_activation<UnaryOp::gelu>}, kMicrosoft},
    {1, {"BiasGelu", run_biased_activation<UnaryOp::gelu>}, kMicrosoft},
    {1, {"FastGelu", run_biased_activation<UnaryOp::gelu_tanh>}, kMicrosoft},
    {1, {"QuickGelu", quick_gelu}, kMicrosoft},
};

}  // namespace

const NamedActivation& get_activation(std::string_view name) {
  const auto to_lowercase = [](unsigned char letter) { return std::tolower(letter); };
  for (const NamedActivation& activation : kNamedActivations) {
    if (std::ranges::equal(activation.name, name, {}, to_lowercase, to_lowercase)) return activation;
  }
  fail<Unsupported>("the activation \"{}\" is not supported", name);
}

std::span<const OperatorDefinition> get_activation_operators() { return kActivationOperators; }

}  // namespace tensorblame::onnx
