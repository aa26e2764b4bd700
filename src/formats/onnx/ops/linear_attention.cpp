// ONNX Runtime's operators for the recurrent layers of hybrid decoders, such as a gated delta network.
#include <algorithm>
#include <cmath>
#include <utility>

#include "formats/onnx/ops/common.h"
#include "formats/onnx/ops/tables.h"
#include "kernels/activation.h"
#include "kernels/attention.h"
#include "kernels/convert.h"
#include "kernels/elementwise.h"
#include "kernels/indexing.h"
#include "kernels/tensor_manipulation.h"
#include "kernels/window.h"

namespace tensorblame::onnx {
namespace {

void require_zero_attribute(OperatorContext& context, std::string_view name) {
  if (const int64_t value = read_int_attribute(context, name, 0); value != 0)
    fail<Unsupported>("{}={} is not supported", name, value);
}

// Repeats each head of `x`, [batch, heads, ...], so that there are `head_count` heads.
Tensor repeat_heads(const Tensor& x, int64_t head_count) {
  const int64_t repeat_count = divide_evenly(head_count, x.size(1));
  return repeat_count == 1 ? x : gather(x, iota(head_count) / static_cast<double>(repeat_count), 1);
}

// The state of each value head is a matrix [key size, value size]. Each step decays it, adds the outer product of the
// key and the value, and multiplies the query by it. The delta rule first subtracts the value that the key retrieves.
void run_linear_attention(OperatorContext& context) {
  context.ignore_attribute("chunk_size", "it only tunes a kernel");
  require_zero_attribute(context, "state_window");
  const auto [has_decay, has_delta] = read_enum_attribute<std::pair<bool, bool>>(
      context, "update_rule",
      {{"gated_delta", {true, true}}, {"gated", {true, false}}, {"delta", {false, true}}, {"linear", {false, false}}});
  const auto head_count = context.get_attribute<int64_t>("kv_num_heads");
  const Tensor value = split_heads(context.input(2), head_count);
  Tensor query = split_heads(get_float_input(context, 0), context.get_attribute<int64_t>("q_num_heads"));
  const int64_t key_size = query.size(3);
  const double scale = read_float_attribute(context, "scale", 0);
  query = repeat_heads(query, std::max(query.size(1), head_count)) *
          (scale == 0 ? 1 / std::sqrt(static_cast<double>(key_size)) : scale);
  const Tensor key =
      repeat_heads(split_heads(context.input(1), divide_evenly(context.input(1).size(-1), key_size)), head_count);
  const Tensor decay = has_decay ? apply(UnaryOp::exp, split_heads(context.input(4), head_count)) : Tensor();
  const Tensor update_rate = has_delta ? split_heads(context.input(5), context.input(5).size(-1)) : Tensor();

  const Shape state_shape{query.size(0), head_count, key_size, value.size(3)};
  Tensor state = context.has_input(3) ? context.input(3) : full(state_shape, 0, query.type());
  require_shape(state, state_shape, "the past state");
  const Accumulator accumulator = context.select_accumulator(query.type());
  const Shape grouped_query_shape{query.size(0), head_count, divide_evenly(query.size(1), head_count), key_size};
  const Tensor result = allocate_like(query, {query.size(0), query.size(1), query.size(2), value.size(3)});
  for (int64_t step = 0; step < query.size(2); ++step) {
    const auto slice_step = [&](const Tensor& x) { return x.slice(2, step, 1); };
    if (decay) state = state * slice_step(decay).swap_axes(2, 3);
    Tensor update = slice_step(value);
    if (update_rate) update = (update - matmul(slice_step(key), state, accumulator)) * slice_step(update_rate);
    state = state + slice_step(key).swap_axes(2, 3) * update;
    copy_into(slice_step(result), reshape(matmul(reshape(slice_step(query), grouped_query_shape), state, accumulator),
                                          slice_step(result).shape()));
  }
  context.set_output(0, merge_heads(result));
  context.set_output(1, state);
}

void run_linear_attention_gate(OperatorContext& context) {
  context.set_output(0, apply(UnaryOp::softplus, get_float_input(context, 0) + context.input(1)) * context.input(2));
  if (context.is_output_used(1)) context.set_output(1, apply(UnaryOp::sigmoid, context.input(3)));
}

// A depthwise convolution along a sequence, whose state holds the inputs that precede this call.
void run_causal_convolution(OperatorContext& context) {
  require_zero_attribute(context, "state_window");
  if (const int64_t axis_count = read_int_attribute(context, "ndim", 1); axis_count != 1)
    fail<Unsupported>("ndim={} is not supported", axis_count);
  const Tensor& x = get_float_input(context, 0);
  const Tensor& weight = context.input(1);
  require_min_rank(x, 3, "the input");
  require_rank(weight, 3, "the weight");
  const int64_t dilation = read_int_attribute(context, "dilation", 1);
  if (dilation < 1 || dilation > INT32_MAX || weight.size(2) < 1 || weight.size(2) > INT32_MAX)
    fail("dilation={} is invalid for weight shape {}", dilation, to_string(weight.shape()));
  const bool is_channels_last = context.get_bool_attribute("channels_last");
  const int sequence_axis = is_channels_last ? 1 : 2;
  const int64_t length = x.size(sequence_axis);
  const int64_t state_length = (weight.size(2) - 1) * dilation;
  Shape state_shape = x.shape();
  state_shape[sequence_axis] = state_length;
  const Tensor state = context.has_input(3) ? context.input(3) : full(state_shape, 0, x.type());
  require_shape(state, state_shape, "the past state");
  const Tensor history = concatenate({state, x}, sequence_axis);
  context.set_output(1, history.slice(sequence_axis, length, state_length));

  const Tensor sequence =
      is_channels_last
          ? reshape(history, {x.size(0), state_length + length, count_elements_in_axes(x, 2, x.rank())}).swap_axes(1, 2)
          : history;
  require_shape(sequence, {x.size(0), weight.size(0), state_length + length}, "the input with its state");
  Tensor y = convolve(sequence, weight, context.optional_input(2),
                      {{.size = weight.size(2), .dilation = dilation, .output_size = length}}, weight.size(0),
                      context.select_accumulator(x.type()));
  if (read_enum_attribute<bool>(context, "activation", {{"none", false}, {"silu", true}, {"swish", true}}))
    y = swish(y, 1);
  context.set_output(0, is_channels_last ? reshape(y.swap_axes(1, 2), x.shape()) : y);
}

constexpr OperatorDefinition kLinearAttentionOperators[] = {
    {1, {"LinearAttention", run_linear_attention, kContraction}, kMicrosoft},
    {1, {"LinearAttentionGate", run_linear_attention_gate}, kMicrosoft},
    {1, {"CausalConvWithState", run_causal_convolution, kContraction}, kMicrosoft},
};

}  // namespace

std::span<const OperatorDefinition> get_linear_attention_operators() { return kLinearAttentionOperators; }

}  // namespace tensorblame::onnx
