#include <array>
#include <cmath>
#include <utility>

#include "formats/onnx/ops/attention_common.h"
#include "formats/onnx/ops/common.h"
#include "formats/onnx/ops/tables.h"
#include "kernels/elementwise.h"
#include "kernels/tensor_manipulation.h"

namespace tensorblame::onnx {
namespace {

// If the last axis of `mask` is shorter than `key_count`, the remaining keys are masked out.
void add_input_mask(AttentionOptions& options, const Tensor& mask, int64_t key_count) {
  Shape pads_end(mask.rank());
  if (mask.rank() > 0) pads_end.back() = std::max<int64_t>(key_count - mask.size(-1), 0);
  const Shape pads_begin(mask.rank());
  if (mask.type() == DType::boolean)
    return options.add_mask(pad(mask, pads_begin, pads_end, Padding::constant), -HUGE_VAL);
  options.add_bias(pad(cast(mask, DType::f64), pads_begin, pads_end, Padding::constant, Tensor::scalar(-HUGE_VAL)));
}

// Up to ONNX 1.21, the same opsets applied the mask before the soft cap, and qk_matmul_output_mode used that order. A
// fully masked row produced NaN.
Tensor compute_legacy_attention(const Tensor& query, const Tensor& key, const Tensor& value, AttentionOptions options,
                                Tensor& scores) {
  const double softcap = std::exchange(options.softcap, 0);
  const auto output_stage = static_cast<int>(std::exchange(options.output_stage, AttentionOptions::Stage::scaled));
  std::array<Tensor, 4> stages;
  compute_attention(query, key, value, options, stages.data());
  stages[1] = options.bias ? stages[0] + options.bias : stages[0];
  stages[2] = softcap > 0 ? apply(UnaryOp::tanh, stages[1] / softcap) * softcap : stages[1];
  Tensor result = compute_attention(
      query, key, value, {.scale = 0, .bias = stages[2], .output_stage = AttentionOptions::Stage::weights}, &stages[3]);
  scores = stages[output_stage];
  return result;
}

void attention(OperatorContext& context) {
  const bool is_legacy_variant = context.precision().spec_variant > 0;
  const bool has_merged_heads = get_float_input(context, 0).rank() == 3;
  const auto get_split_heads = [&](int input_index, std::string_view head_count_attribute) {
    if (has_merged_heads)
      return split_heads(context.input(input_index), context.get_attribute<int64_t>(head_count_attribute));
    context.ignore_attribute(head_count_attribute, "a rank-4 input determines the head count");
    return context.input(input_index);
  };
  const Tensor query = get_split_heads(0, "q_num_heads");
  const Tensor key = append_to_past(context.optional_input(4), get_split_heads(1, "kv_num_heads"));
  const Tensor value = append_to_past(context.optional_input(5), get_split_heads(2, "kv_num_heads"));
  const int64_t query_count = query.size(2);
  const int64_t key_count = key.size(2);
  const int64_t stage = read_int_attribute(context, "qk_matmul_output_mode", 0);
  if (stage < 0 || stage > 3) fail("qk_matmul_output_mode must be from 0 to 3, but is {}", stage);
  context.ignore_attribute("softmax_precision", "intermediate values of an operator are not rounded");
  AttentionOptions options{.scale = context.find_attribute<double>("scale"),
                           .softcap = read_float_attribute(context, "softcap", 0),
                           .zeroes_masked_rows = true,
                           .accumulator = context.select_accumulator(query.type()),
                           .output_stage = static_cast<AttentionOptions::Stage>(stage),
                           .max_abs_logit = track_max_logit(context)};

  if (context.has_input(3)) add_input_mask(options, context.input(3), key_count);
  Tensor offset = make_int64_scalar(context.has_input(4) ? context.input(4).size(2) : 0);
  if (context.has_input(6)) {
    options.add_mask(make_length_mask(context.input(6), key_count), -HUGE_VAL);
    if (!is_legacy_variant) offset = align_to_axis(context.input(6), 0, 4) - make_int64_scalar(query_count);
  }
  const int64_t left_window_size = read_int_attribute(context, "left_window_size", -1);
  int64_t right_window_size = read_int_attribute(context, "right_window_size", -1);
  if (context.get_bool_attribute("is_causal")) right_window_size = 0;
  if (left_window_size >= 0 || right_window_size >= 0)
    options.add_mask(make_attention_window_mask(query_count, key_count, offset, left_window_size, right_window_size),
                     -HUGE_VAL);

  Tensor scores;
  const Tensor result =
      is_legacy_variant ? compute_legacy_attention(query, key, value, options, scores)
                        : compute_attention(query, key, value, options, context.is_output_used(3) ? &scores : nullptr);
  context.set_output(0, has_merged_heads ? merge_heads(result) : result);
  context.set_output(1, key);
  context.set_output(2, value);
  context.set_output(3, scores);
}

constexpr OperatorDefinition kAttentionOperators[] = {
    {23, {"Attention", attention, kContraction | kHasSpecVariants}},
};

}  // namespace

std::span<const OperatorDefinition> get_attention_operators() { return kAttentionOperators; }

}  // namespace tensorblame::onnx
