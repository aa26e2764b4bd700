#include "formats/onnx/ops/common.h"
#include "formats/onnx/ops/tables.h"
#include "io/onnx_element_type.h"
#include "kernels/convert.h"
#include "kernels/elementwise.h"
#include "kernels/norms.h"
#include "kernels/reduce.h"
#include "kernels/tensor_manipulation.h"

namespace tensorblame::onnx {
namespace {

DType read_stash_type(OperatorContext& context) {
  return decode_onnx_element_type(read_int_attribute(context, "stash_type", 1));
}

// Normalises `x` with statistics in `stash_type`. A type narrower than float32 rounds each step, so its squares can
// overflow. In any other case the fused kernel is at least as precise as the model declares.
Tensor normalise_in_stash_type(OperatorContext& context, const Tensor& x, DType stash_type,
                               NormalisationOptions options) {
  if (context.precision().mode != PrecisionConfig::Mode::declared || !is_float(stash_type) ||
      get_dtype_info(stash_type).bits >= 32) {
    options.max_square = track_max_square(context);
    return normalise(x, options);
  }
  const auto round_step = [&](const Tensor& step) { return context.round_intermediate(step.with_type(stash_type)); };
  const Shape axes = make_axis_range(normalise_axis(options.first_axis, x.rank()), x.rank());
  Tensor deviation = round_step(as_floats(x));
  if (options.subtract_mean) deviation = round_step(deviation - round_step(reduce(Reduction::mean, deviation, axes)));
  const Tensor variance = round_step(reduce(Reduction::mean, round_step(deviation * deviation), axes));
  const Tensor stddev = round_step(apply(UnaryOp::sqrt, round_step(variance + options.epsilon)));
  const Tensor scaled = round_step(deviation / stddev).with_type(x.type()) * options.scale.broadcast_to(x.shape());
  return options.bias ? scaled + options.bias.broadcast_to(x.shape()) : scaled;
}

void batch_normalisation(OperatorContext& context) {
  context.ignore_attribute("spatial", "the shapes of the statistics determine it");
  const Tensor& x = get_float_input(context, 0);
  Moments statistics{context.input(3), context.input(4)};
  if (context.get_bool_attribute("training_mode")) {
    require_min_rank(x, 2, "the input");
    Shape axes = make_axis_range(0, x.rank());
    std::erase(axes, 1);
    const Moments batch_moments = compute_moments(x, axes);
    statistics = {squeeze(batch_moments.mean, axes), squeeze(batch_moments.variance, axes)};
    const double momentum = read_float_attribute(context, "momentum", 0.9F);
    context.set_output(1, context.input(3) * momentum + statistics.mean * (1 - momentum));
    context.set_output(2, context.input(4) * momentum + statistics.variance * (1 - momentum));
  } else {
    context.ignore_attribute("momentum", "it applies only to training");
  }
  context.set_output(batch_norm(x, statistics, context.input(1), context.input(2), read_epsilon_attribute(context)));
}

void normalise_groups(OperatorContext& context, int64_t group_count, int64_t parameter_count) {
  require_shape(context.input(1), {parameter_count}, "the scale");
  require_shape(context.input(2), {parameter_count}, "the bias");
  context.set_output(group_norm(get_float_input(context, 0), group_count, context.input(1), context.input(2),
                                read_epsilon_attribute(context), track_max_square(context)));
}

void instance_normalisation(OperatorContext& context) {
  normalise_groups(context, context.input(0).size(1), context.input(0).size(1));
}

void group_normalisation_18(OperatorContext& context) {
  const auto group_count = context.get_attribute<int64_t>("num_groups");
  normalise_groups(context, group_count, group_count);
}

void group_normalisation_21(OperatorContext& context) {
  read_stash_type(context);
  normalise_groups(context, context.get_attribute<int64_t>("num_groups"), context.input(0).size(1));
}

Tensor compute_inverse_stddev(const Tensor& variance, double epsilon) {
  return Tensor::scalar(1) / apply(UnaryOp::sqrt, variance + epsilon);
}

void layer_normalisation(OperatorContext& context) {
  const Tensor& x = get_float_input(context, 0);
  const int axis = normalise_axis(read_int_attribute(context, "axis", -1), x.rank());
  const double epsilon = read_epsilon_attribute(context);
  const DType stash_dtype = read_stash_type(context);
  context.set_output(normalise_in_stash_type(
      context, x, stash_dtype,
      {.first_axis = axis, .epsilon = epsilon, .scale = context.input(1), .bias = context.optional_input(2)}));
  if (!context.is_output_used(1) && !context.is_output_used(2)) return;
  const Moments statistics = compute_moments(x, make_axis_range(axis, x.rank()));
  context.set_output(1, cast(statistics.mean, stash_dtype));
  context.set_output(2, cast(compute_inverse_stddev(statistics.variance, epsilon), stash_dtype));
}

void rms_normalisation(OperatorContext& context) {
  const Tensor& scale = get_float_input(context, 1);
  const int64_t axis = read_int_attribute(context, "axis", -1);
  const DType stash_dtype = read_stash_type(context);
  const NormalisationOptions options{
      .first_axis = axis, .epsilon = read_epsilon_attribute(context), .subtract_mean = false, .scale = scale};
  context.set_output(
      normalise_in_stash_type(context, get_float_input(context, 0), stash_dtype, options).with_type(scale.type()));
}

void lp_normalisation(OperatorContext& context) {
  const Tensor& x = get_float_input(context, 0);
  const Shape axes{read_int_attribute(context, "axis", -1)};
  const Tensor norm = p_norm(x, static_cast<double>(read_int_attribute(context, "p", 2)), axes);
  context.set_output(where(cast(norm, DType::boolean), x / norm, Tensor::scalar(0, x.type())));
}

void mean_variance_normalisation(OperatorContext& context) {
  const Tensor& x = get_float_input(context, 0);
  const auto axes = context.get_attribute<Shape>("axes", {0, 2, 3});
  const Moments statistics = compute_moments(x, axes.empty() ? make_axis_range(0, x.rank()) : axes);
  context.set_output((x - statistics.mean) /
                     (apply(UnaryOp::sqrt, statistics.variance) + read_float_attribute(context, "epsilon", 1e-9F)));
}

void run_lrn(OperatorContext& context) { run_local_response_norm(context, "bias"); }

constexpr OperatorDefinition kNormOperators[] = {
    {6, {"BatchNormalization", run_in_test_mode<batch_normalisation>}},
    {7, {"BatchNormalization", batch_normalisation}},
    {6, {"InstanceNormalization", instance_normalisation, kReduction}},
    {18, {"GroupNormalization", group_normalisation_18, kReduction}},
    {21, {"GroupNormalization", group_normalisation_21, kReduction}},
    // ONNX Runtime writes these two operators into the default domain, at any opset.
    {1, {"LayerNormalization", layer_normalisation, kReduction}},
    {1, {"SimplifiedLayerNormalization", rms_normalisation, kReduction}},
    {23, {"RMSNormalization", rms_normalisation, kReduction}},
    {1, {"LpNormalization", lp_normalisation, kReduction}},
    {9, {"MeanVarianceNormalization", mean_variance_normalisation, kReduction}},
    {1, {"LRN", run_lrn}},
};

}  // namespace

std::span<const OperatorDefinition> get_norm_operators() { return kNormOperators; }

}  // namespace tensorblame::onnx
