// Activations, and their gradients.
#include "kernels/activation.h"

#include <numbers>

#include "formats/aten/ops/common.h"

namespace tensorblame::aten {
namespace {

template <Tensor (*function)(const Tensor&)>
Results run_activation(Args& args) {
  return function(args.get_first_tensor());
}

Results run_relu(Args& args) {
  return clamp_and_record(args.context(), args.get_first_tensor(), make_scalar_like(args.get_first_tensor(), 0), {});
}

Results run_relu6(Args& args) {
  return clamp_and_record(args.context(), args.get_first_tensor(), make_scalar_like(args.get_first_tensor(), 0),
                          make_scalar_like(args.get_first_tensor(), 6));
}

Results run_hardtanh(Args& args) {
  const Tensor x = args.get_first_tensor();
  return clamp_and_record(args.context(), x, cast(args.get_tensor("min_val"), x.type()),
                          cast(args.get_tensor("max_val"), x.type()));
}

Results run_clamp_scalar(Args& args) {
  const Tensor x = args.get_tensor_as("self", args.get_promoted_type({"self", "min", "max"}));
  const auto get_bound = [&](Args::Name name) {
    return args.has_argument(name) && !is_float(x.type()) ? args.get_tensor_as(name, x.type())
                                                          : args.get_optional_tensor(name);
  };
  return clamp_and_record(args.context(), x, get_bound("min"), get_bound("max"));
}

Results run_clamp_tensor(Args& args) {
  const DType type = args.get_promoted_type({"self", "min", "max"});
  Tensor x = args.get_tensor_as("self", type);
  if (args.has_argument("min")) x = apply(BinaryOp::maximum, x, args.get_tensor_as("min", type));
  return args.has_argument("max") ? apply(BinaryOp::minimum, x, args.get_tensor_as("max", type)) : x;
}

// Unlike comparison operators, activations represent the limit `name` in float32 for 16-bit float inputs.
Tensor get_activation_limit(Args& args, Args::Name name) {
  const Tensor x = args.get_tensor("self");
  return get_comparison_operand(args, name, x, is_float(x.type()) && x.type() != DType::f64 ? DType::f32 : x.type());
}

Tensor compute_threshold_mask(Args& args) {
  return apply(BinaryOp::less_equal, args.get_tensor("self"), get_activation_limit(args, "threshold"));
}

Results run_threshold(Args& args) {
  return where(compute_threshold_mask(args), args.get_tensor_as("value", args.get_first_tensor().type()),
               args.get_first_tensor());
}

Results run_leaky_relu(Args& args) { return leaky_relu(args.get_first_tensor(), args.get_tensor("negative_slope")); }

Results run_prelu(Args& args) {
  const Tensor x = args.get_first_tensor();
  const Tensor slope = args.get_tensor("weight");
  return leaky_relu(x, slope.count() == 1 ? reshape(slope, {}) : align_to_axis(slope, 1, x.rank()));
}

Tensor compute_elu(const Tensor& x, double alpha, double scale, double input_scale) {
  return where(is_greater_than(x, 0), x, apply(UnaryOp::expm1, x * input_scale) * alpha) * scale;
}

Results run_elu(Args& args) {
  return compute_elu(args.get_first_tensor(), args.get_float("alpha"), args.get_float("scale"),
                     args.get_float("input_scale"));
}

Results run_celu(Args& args) {
  return compute_elu(args.get_first_tensor(), args.get_float("alpha"), 1, 1 / args.get_float("alpha"));
}

Results run_selu(Args& args) {
  return compute_elu(args.get_first_tensor(), 1.6732632423543772848, 1.0507009873554804934, 1);
}

bool is_tanh_approximation(Args& args) {
  return parse_enum_argument<bool>(args, "approximate", {{"none", false}, {"tanh", true}});
}

Results run_gelu(Args& args) {
  return apply(is_tanh_approximation(args) ? UnaryOp::gelu_tanh : UnaryOp::gelu, args.get_first_tensor());
}

Results run_silu(Args& args) { return swish(args.get_first_tensor(), 1); }

Results run_hardsigmoid(Args& args) { return hard_sigmoid(args.get_first_tensor(), 1.0 / 6, 0.5); }

Results run_softplus(Args& args) {
  const Tensor x = args.get_first_tensor();
  const double beta = args.get_float("beta");
  return where(is_greater_than(x * beta, args.get_float("threshold")), x, apply(UnaryOp::softplus, x * beta) / beta);
}

Results run_log_sigmoid(Args& args) { return -apply(UnaryOp::softplus, -args.get_first_tensor()); }

Results run_glu(Args& args) {
  const Tensor x = args.get_first_tensor();
  const int64_t axis = args.get_int("dim");
  const int64_t half_size = divide_evenly(x.size(axis), 2);
  return x.slice(axis, 0, half_size) * sigmoid(x.slice(axis, half_size, half_size));
}

template <Tensor (*function)(const Tensor&, int64_t)>
Results run_softmax(Args& args) {
  const Tensor x = args.get_first_tensor();
  const DType type = args.get_dtype("dtype", args.get_bool("half_to_float") ? DType::f32 : x.type());
  return reshape(function(args.convert_tensor(ensure_at_least_1d(x), type), args.get_int("dim")), x.shape());
}

Tensor safe_softmax(const Tensor& x, int64_t axis) {
  const Tensor row_max = reduce(Reduction::maximum, x, Shape{axis});
  const bool has_fully_masked_row = !(to_float(reduce_all(Reduction::minimum, row_max)) > -HUGE_VAL);
  return has_fully_masked_row ? mask_to_zero(equal(row_max, -HUGE_VAL), softmax(x, axis)) : softmax(x, axis);
}

Results run_dropout_backward(Args& args) {
  return args.get_first_tensor() * args.get_tensor("mask") * args.get_float("scale");
}

Results run_sigmoid_backward(Args& args) {
  const Tensor y = args.get_tensor("output");
  return args.get_first_tensor() * y * (make_scalar_like(y, 1) - y);
}

Results run_tanh_backward(Args& args) {
  const Tensor y = args.get_tensor("output");
  return args.get_first_tensor() * (make_scalar_like(y, 1) - y * y);
}

Results run_threshold_backward(Args& args) {
  return mask_to_zero(compute_threshold_mask(args), args.get_first_tensor());
}

Results run_hardtanh_backward(Args& args) {
  const Tensor x = args.get_tensor("self");
  const Tensor is_in_range =
      apply(BinaryOp::logical_and, apply(BinaryOp::less, get_activation_limit(args, "min_val"), x),
            apply(BinaryOp::less, x, get_activation_limit(args, "max_val")));
  return where(is_in_range, args.get_first_tensor(), Tensor::scalar(0));
}

Results run_leaky_relu_backward(Args& args) {
  args.ignore_argument("self_is_result", "the input and the result have the same sign");
  return where(is_greater_than(args.get_tensor("self"), 0), args.get_first_tensor(),
               args.get_first_tensor() * args.get_float("negative_slope"));
}

Results run_silu_backward(Args& args) {
  const Tensor x = args.get_tensor("self");
  const Tensor gate = sigmoid(x);
  return args.get_first_tensor() * gate * (x * (make_scalar_like(x, 1) - gate) + 1);
}

Results run_gelu_backward(Args& args) {
  using std::numbers::inv_sqrtpi;
  using std::numbers::sqrt2;
  const Tensor x = args.get_tensor("self");
  if (!is_tanh_approximation(args)) {
    const Tensor density = apply(UnaryOp::exp, x * x * -0.5) * (inv_sqrtpi / sqrt2);
    return args.get_first_tensor() * ((apply(UnaryOp::erf, x / sqrt2) + 1) * 0.5 + x * density);
  }
  constexpr double kScale = sqrt2 * inv_sqrtpi;
  constexpr double kCubicCoefficient = 0.044715;
  const Tensor tanh_term = apply(UnaryOp::tanh, x * (x * x * kCubicCoefficient + 1) * kScale);
  return args.get_first_tensor() *
         (tanh_term + 1 +
          x * (make_scalar_like(tanh_term, 1) - tanh_term * tanh_term) * (x * x * (3 * kCubicCoefficient) + 1) *
              kScale) *
         0.5;
}

Results run_softmax_backward(Args& args) {
  const Tensor gradient = args.get_first_tensor();
  const Tensor y = args.get_tensor("output");
  return cast(y * (gradient - sum(gradient * y, args.get_ints("dim"))), args.get_dtype("input_dtype", y.type()));
}

Results run_log_softmax_backward(Args& args) {
  const Tensor gradient = args.get_first_tensor();
  const Tensor y = args.get_tensor("output");
  return cast(gradient - apply(UnaryOp::exp, y) * sum(gradient, args.get_ints("dim")),
              args.get_dtype("input_dtype", y.type()));
}

constexpr OperatorDefinition kActivationOperators[] = {
    {"relu", run_relu, kClamps},
    {"relu6", run_relu6, kClamps},
    {"hardtanh", run_hardtanh, kClamps},
    {"clamp clip clamp_min clamp_max", run_clamp_scalar, kClamps},
    {"clamp.Tensor clip.Tensor clamp_min.Tensor clamp_max.Tensor", run_clamp_tensor},
    {"threshold", run_threshold},
    {"leaky_relu", run_leaky_relu},
    {"prelu", run_prelu},
    {"elu", run_elu},
    {"celu", run_celu},
    {"selu", run_selu},
    {"gelu", run_gelu},
    {"silu", run_silu},
    {"mish", run_activation<mish>},
    {"hardsigmoid", run_hardsigmoid},
    {"hardswish", run_activation<hard_swish>},
    {"softplus", run_softplus},
    {"log_sigmoid", run_log_sigmoid},
    {"glu", run_glu},
    {"softmax _softmax special_softmax", run_softmax<softmax>, kReduction},
    {"_safe_softmax", run_softmax<safe_softmax>, kReduction},
    {"log_softmax _log_softmax special_log_softmax", run_softmax<log_softmax>, kReduction},

    {"native_dropout_backward", run_dropout_backward},
    {"sigmoid_backward", run_sigmoid_backward},
    {"tanh_backward", run_tanh_backward},
    {"threshold_backward", run_threshold_backward},
    {"hardtanh_backward", run_hardtanh_backward},
    {"leaky_relu_backward", run_leaky_relu_backward},
    {"silu_backward", run_silu_backward},
    {"gelu_backward", run_gelu_backward},
    {"_softmax_backward_data", run_softmax_backward, kReduction},
    {"_log_softmax_backward_data", run_log_softmax_backward, kReduction},
};

}  // namespace

std::span<const OperatorDefinition> get_activation_operators() { return kActivationOperators; }

}  // namespace tensorblame::aten
