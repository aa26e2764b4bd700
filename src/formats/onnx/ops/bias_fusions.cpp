#include "formats/onnx/ops/common.h"
#include "formats/onnx/ops/tables.h"
#include "kernels/activation.h"
#include "kernels/convert.h"
#include "kernels/norms.h"
#include "kernels/reduce.h"
#include "kernels/tensor_manipulation.h"

// The fusions with a bias, a residual or a scale that ONNX Runtime's tools emit for diffusion models and for GPUs.
namespace tensorblame::onnx {
namespace {

// Normalises `x`, which has its channels on `channel_axis`, and applies the fused activation.
Tensor compute_activated_group_norm(OperatorContext& context, const Tensor& x, int64_t channel_axis) {
  require_shape(context.input(1), {x.size(channel_axis)}, "gamma");
  require_shape(context.input(2), {x.size(channel_axis)}, "beta");
  const auto activation = context.get_attribute<int64_t>("activation");
  if (activation != 0 && activation != 1) fail<Unsupported>("activation={} is not supported", activation);
  const Tensor y = group_norm(move_axis(x, channel_axis, 1), context.get_attribute<int64_t>("groups"), context.input(1),
                              context.input(2), read_epsilon_attribute(context), track_max_square(context));
  return move_axis(activation == 1 ? swish(y, 1) : y, 1, channel_axis);
}

void run_activated_group_norm(OperatorContext& context) {
  context.set_output(
      compute_activated_group_norm(context, get_float_input(context, 0), read_channel_axis(context, true)));
}

void run_skip_group_norm(OperatorContext& context) {
  const Tensor& x = get_float_input(context, 0);
  const int64_t channel_axis = read_channel_axis(context, true);
  const Tensor& skip = context.input(3);
  const auto align_channels = [&](const Tensor& values, int64_t first_axis) {
    return move_axis(align_to_axis(values, first_axis, x.rank()).broadcast_to(move_axis(x, channel_axis, 1).shape()), 1,
                     channel_axis);
  };
  Tensor sum = x + (skip.rank() == 2 ? align_channels(skip, 0) : skip.broadcast_to(x.shape()));
  if (context.has_input(4)) sum = sum + align_channels(context.input(4), 1);
  context.set_output(compute_activated_group_norm(context, sum, channel_axis));
  context.set_output(1, sum);
}

void run_bias_add(OperatorContext& context) {
  context.set_output(get_float_input(context, 0) + context.input(1) + context.input(2));
}

void run_bias_split_gelu(OperatorContext& context) {
  const Tensor sum = get_float_input(context, 0) + context.input(1);
  const int64_t size = divide_evenly(sum.size(-1), 2);
  context.set_output(sum.slice(-1, 0, size) * apply(UnaryOp::gelu, sum.slice(-1, size, size)));
}

// With `is_inner_broadcast`, consecutive rows share a row of the bias; otherwise the bias repeats as a whole.
void run_bias_softmax(OperatorContext& context) {
  const Tensor& x = get_float_input(context, 0);
  const Tensor rows = flatten(x, normalise_axis(read_int_attribute(context, "axis", 1), x.rank()));
  const int64_t bias_row_count = divide_evenly(context.input(1).count(), rows.size(1));
  const int64_t repeat_count = divide_evenly(rows.size(0), bias_row_count);
  const int64_t repeated_axis = context.get_attribute<int64_t>("is_inner_broadcast") != 0 ? 1 : 0;
  Shape shape{bias_row_count, rows.size(1)};
  const Tensor bias = unsqueeze(reshape(context.input(1), shape), repeated_axis);
  shape.insert(shape.begin() + repeated_axis, repeat_count);
  context.set_output(reshape(softmax(reshape(rows, shape) + bias, -1), x.shape()));
}

void run_gemm_fast_gelu(OperatorContext& context) {
  const Tensor& x = get_float_input(context, 0);
  context.set_output(apply(UnaryOp::gelu_tanh, matmul(x, context.input(1), context.select_accumulator(x.type()),
                                                      context.optional_input(2))));
}

void run_gated_add(OperatorContext& context) {
  context.set_output(context.input(0) + context.round_intermediate(get_float_input(context, 1) * context.input(2)));
}

void run_scaled_silu(OperatorContext& context) {
  const double alpha = read_float_attribute(context, "alpha", 1);
  const Tensor scaled = context.round_intermediate(get_float_input(context, 0) *
                                                   (context.has_input(1) ? to_float(context.input(1)) : alpha));
  context.set_output(scaled * context.round_intermediate(apply(UnaryOp::sigmoid, scaled)));
}

constexpr OperatorDefinition kBiasFusionOperators[] = {
    {1, {"GroupNorm", run_activated_group_norm, kReduction}, kMicrosoft},
    {1, {"SkipGroupNorm", run_skip_group_norm, kReduction}, kMicrosoft},
    {1, {"BiasAdd", run_bias_add}, kMicrosoft},
    {1, {"BiasSplitGelu", run_bias_split_gelu}, kMicrosoft},
    {1, {"BiasSoftmax", run_bias_softmax, kReduction}, kMicrosoft},
    {1, {"GemmFastGelu", run_gemm_fast_gelu, kContraction}, kMicrosoft},
    {1, {"GatedAdd", run_gated_add}, kMicrosoft},
    {1, {"ScaledSiLU", run_scaled_silu}, kMicrosoft},
};

}  // namespace

std::span<const OperatorDefinition> get_bias_fusion_operators() { return kBiasFusionOperators; }

}  // namespace tensorblame::onnx
