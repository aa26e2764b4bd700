#include <cmath>
#include <utility>

#include "formats/ggml/ops/common.h"
#include "kernels/activation.h"
#include "kernels/norms.h"
#include "kernels/ordering.h"
#include "kernels/reduce.h"

namespace tensorblame::ggml {
namespace {

constexpr double kQuickGeluSlope = 1.702F;

using ActivationFunction = Tensor (*)(OperatorContext&, const Tensor&);

Tensor is_positive(const Tensor& x) { return apply(BinaryOp::less, Tensor::scalar(0), x); }

template <BinaryOp function>
void run_tiled_binary(OperatorContext& context) {
  const Tensor a = get_4d_input(context, 0);
  const Tensor b = get_4d_input(context, 1);
  set_result(context, apply(function, tile_to_shape(a, b.shape()), tile_to_shape(b, a.shape())));
}

template <ActivationFunction activation>
void run_activation(OperatorContext& context) {
  context.set_output(activation(context, context.input(0)));
}

template <Tensor (*function)(const Tensor&)>
Tensor apply_formula(OperatorContext& /*context*/, const Tensor& x) {
  return function(x);
}

// In specification variant 1, as on the CPU, a table of float16 values supplies the results for magnitudes under
// `table_limit`.
template <class Function>
Tensor apply_tabulated(OperatorContext& context, const Tensor& x, double table_limit, const Function& function) {
  if (context.precision().spec_variant != 1) return function(x);
  const Tensor entries = round_to(function(round_to(x, DType::f16)), DType::f16).with_type(x.type());
  return where(apply(BinaryOp::less, apply(UnaryOp::abs, x), Tensor::scalar(table_limit)), entries, relu(x));
}

Tensor gelu(OperatorContext& context, const Tensor& x) {
  return apply_tabulated(context, x, 10, [](const Tensor& values) { return apply(UnaryOp::gelu_tanh, values); });
}

Tensor quick_gelu(OperatorContext& context, const Tensor& x) {
  return apply_tabulated(context, x, HUGE_VAL, [](const Tensor& values) { return swish(values, kQuickGeluSlope); });
}

Tensor erf_gelu(const Tensor& x) { return apply(UnaryOp::gelu, x); }

Tensor silu(const Tensor& x) { return swish(x, 1); }

Tensor square(const Tensor& x) { return x * x; }

Tensor unit_step(const Tensor& x) { return where(is_positive(x), Tensor::scalar(1, x.type()), Tensor::scalar(0)); }

Tensor unit_elu(const Tensor& x) { return elu(x, 1); }

Tensor unit_hard_sigmoid(const Tensor& x) { return hard_sigmoid(x, 1.0 / 6, 0.5); }

Tensor round_half_away(const Tensor& x) { return apply(UnaryOp::truncate, x + apply(UnaryOp::sign, x) * 0.5); }

Tensor leaky_rectifier(OperatorContext& context, const Tensor& x) {
  return leaky_relu(x, Tensor::scalar(context.get_attribute<double>("negative_slope"), x.type()));
}

Tensor xielu(OperatorContext& context, const Tensor& x) {
  const Tensor limited_input = clamp(x, -HUGE_VAL, context.get_attribute<double>("epsilon"));
  const Tensor negative_part = (apply(UnaryOp::expm1, limited_input) - x) * context.get_attribute<double>("alpha_n");
  return where(is_positive(x), x * x * context.get_attribute<double>("alpha_p"), negative_part) +
         x * context.get_attribute<double>("beta");
}

Tensor scale_with_bias(OperatorContext& context, const Tensor& x) {
  return scale_and_shift(x, context.get_attribute<double>("scale"), context.get_attribute<double>("bias"));
}

Tensor clamp_to_range(OperatorContext& context, const Tensor& x) {
  return clamp_and_record(context, x, Tensor::scalar(context.get_attribute<double>("min"), x.type()),
                          Tensor::scalar(context.get_attribute<double>("max"), x.type()));
}

// Returns the gate and the value of a gated linear unit, which are the halves of each row if there is one input.
std::pair<Tensor, Tensor> read_glu_operands(OperatorContext& context) {
  const bool is_swapped = context.get_bool_attribute("swapped");
  const Tensor& x = context.input(0);
  if (context.has_input(1)) return {x, context.input(1)};
  const int64_t width = divide_evenly(x.size(-1), 2);
  return {x.slice(-1, is_swapped ? width : 0, width), x.slice(-1, is_swapped ? 0 : width, width)};
}

template <ActivationFunction activation>
void run_glu(OperatorContext& context) {
  const auto [gate, value] = read_glu_operands(context);
  context.set_output(activation(context, gate) * value);
}

void run_limited_swiglu(OperatorContext& context, double slope, double value_offset) {
  const auto [gate, value] = read_glu_operands(context);
  const auto limit = context.get_attribute<double>("limit");
  context.set_output(swish(clamp(gate, -HUGE_VAL, limit), slope) * (clamp(value, -limit, limit) + value_offset));
}

void run_swiglu_oai(OperatorContext& context) {
  run_limited_swiglu(context, context.get_attribute<double>("alpha"), 1);
}

void run_swiglu_clamp(OperatorContext& context) { run_limited_swiglu(context, 1, 0); }

template <bool subtract_mean>
void run_norm(OperatorContext& context) {
  context.set_output(normalise(context.input(0), {.epsilon = context.get_attribute<double>("epsilon"),
                                                  .subtract_mean = subtract_mean,
                                                  .max_square = track_max_square(context)}));
}

Tensor l2_normalise(OperatorContext& context, const Tensor& x) {
  return x / clamp(p_norm(x, 2, Shape{-1}), context.get_attribute<double>("epsilon"), HUGE_VAL);
}

template <Reduction reduction>
Tensor reduce_rows(const Tensor& x) {
  return reduce(reduction, x, Shape{-1});
}

Tensor sum_elements(const Tensor& x) { return reshape(reduce_all(Reduction::sum, x), {1}); }

Tensor accumulate_rows(const Tensor& x) { return accumulate_along_axis(CumulativeOp::sum, x, -1, false, false); }

Tensor sort_indices(OperatorContext& context, const Tensor& x) {
  const auto is_descending = read_enum_attribute<bool>(context, "order", {{"ascending", false}, {"descending", true}});
  return find_top_k_indices(x, -1, x.size(-1), is_descending).with_type(DType::i32);
}

Tensor select_top_indices(OperatorContext& context, const Tensor& x) {
  const int64_t count = add_leading_unit_axes(context.get_attribute<Shape>(kShapeAttribute)).back();
  return find_top_k_indices(x, -1, count, true).with_type(DType::i32);
}

template <Tensor (*function)(const Tensor&)>
constexpr auto run_formula = run_activation<apply_formula<function>>;

// The first word of a unary operator or a gated linear unit selects the function, which the name also identifies.
constexpr OperatorDefinition kArithmeticOperators[] = {
    {{"ADD", run_tiled_binary<BinaryOp::add>, kCommutative}, 2},
    {{"SUB", run_tiled_binary<BinaryOp::subtract>}, 2},
    {{"MUL", run_tiled_binary<BinaryOp::multiply>, kCommutative}, 2},
    {{"DIV", run_tiled_binary<BinaryOp::divide>}, 2},
    {{"SCALE", run_activation<scale_with_bias>}, 1, "scale:f bias:f"},
    {{"CLAMP", run_activation<clamp_to_range>, kClamps}, 1, "min:f max:f"},
    {{"SQR", run_formula<square>}},
    {{"SQRT", run_unary<UnaryOp::sqrt>}},
    {{"LOG", run_unary<UnaryOp::log>}},
    {{"SIN", run_unary<UnaryOp::sin>}},
    {{"COS", run_unary<UnaryOp::cos>}},
    {{"LEAKY_RELU", run_activation<leaky_rectifier>}, 1, "negative_slope:f"},
    {{"ABS", run_unary<UnaryOp::abs>}, 1, "_"},
    {{"SGN", run_unary<UnaryOp::sign>, kDiscontinuous}, 1, "_"},
    {{"NEG", run_unary<UnaryOp::negate>}, 1, "_"},
    {{"STEP", run_formula<unit_step>, kDiscontinuous}, 1, "_"},
    {{"TANH", run_unary<UnaryOp::tanh>}, 1, "_"},
    {{"ELU", run_formula<unit_elu>}, 1, "_"},
    {{"RELU", run_relu, kClamps}, 1, "_"},
    {{"SIGMOID", run_unary<UnaryOp::sigmoid>}, 1, "_"},
    {{"GELU", run_activation<gelu>, kHasSpecVariants}, 1, "_"},
    {{"GELU_QUICK", run_activation<quick_gelu>, kHasSpecVariants}, 1, "_"},
    {{"GELU_ERF", run_formula<erf_gelu>}, 1, "_"},
    {{"SILU", run_formula<silu>}, 1, "_"},
    {{"HARDSWISH", run_formula<hard_swish>}, 1, "_"},
    {{"HARDSIGMOID", run_formula<unit_hard_sigmoid>}, 1, "_"},
    {{"EXP", run_unary<UnaryOp::exp>}, 1, "_"},
    {{"EXPM1", run_unary<UnaryOp::expm1>}, 1, "_"},
    {{"SOFTPLUS", run_unary<UnaryOp::softplus>}, 1, "_"},
    {{"XIELU", run_activation<xielu>}, 1, "_ alpha_n:f alpha_p:f beta:f epsilon:f"},
    {{"FLOOR", run_unary<UnaryOp::floor>, kDiscontinuous}, 1, "_"},
    {{"CEIL", run_unary<UnaryOp::ceil>, kDiscontinuous}, 1, "_"},
    {{"ROUND", run_formula<round_half_away>, kDiscontinuous}, 1, "_"},
    {{"TRUNC", run_unary<UnaryOp::truncate>, kDiscontinuous}, 1, "_"},
    {{"REGLU", run_glu<apply_formula<relu>>}, 2, "_ swapped:i"},
    {{"GEGLU", run_glu<gelu>, kHasSpecVariants}, 2, "_ swapped:i"},
    {{"GEGLU_QUICK", run_glu<quick_gelu>, kHasSpecVariants}, 2, "_ swapped:i"},
    {{"GEGLU_ERF", run_glu<apply_formula<erf_gelu>>}, 2, "_ swapped:i"},
    {{"SWIGLU", run_glu<apply_formula<silu>>}, 2, "_ swapped:i"},
    {{"SWIGLU_OAI", run_swiglu_oai}, 2, "_ swapped:i alpha:f limit:f"},
    {{"SWIGLU_CLAMP", run_swiglu_clamp}, 2, "_ swapped:i _ limit:f"},
    {{"NORM", run_norm<true>, kReduction}, 1, "epsilon:f"},
    {{"RMS_NORM", run_norm<false>, kReduction}, 1, "epsilon:f"},
    {{"L2_NORM", run_activation<l2_normalise>, kReduction}, 1, "epsilon:f"},
    {{"SUM", run_formula<sum_elements>, kReduction}},
    {{"SUM_ROWS", run_formula<reduce_rows<Reduction::sum>>, kReduction}},
    {{"MEAN", run_formula<reduce_rows<Reduction::mean>>, kReduction}},
    {{"CUMSUM", run_formula<accumulate_rows>, kReduction}},
    {{"ARGSORT", run_activation<sort_indices>, kDiscontinuous}, 1, "order:0=ascending|1=descending"},
    {{"TOP_K", run_activation<select_top_indices>, kDiscontinuous | kUnorderedOutput}, 1, "", true},
};

}  // namespace

std::span<const OperatorDefinition> get_arithmetic_operators() { return kArithmeticOperators; }

}  // namespace tensorblame::ggml
