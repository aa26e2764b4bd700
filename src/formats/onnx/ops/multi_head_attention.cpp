// ONNX Runtime's Attention and MultiHeadAttention, with their quantised and single-step forms.
#include <cmath>
#include <limits>

#include "formats/onnx/ops/attention_common.h"
#include "formats/onnx/ops/common.h"
#include "formats/onnx/ops/tables.h"
#include "kernels/convert.h"
#include "kernels/dequantise.h"
#include "kernels/elementwise.h"
#include "kernels/indexing.h"
#include "kernels/tensor_manipulation.h"

namespace tensorblame::onnx {
namespace {

// The specification does not say how masks are applied. Variants 0 and 1 follow the CPU kernels, where an excluded
// future key has the lowest float32 bias. The CUDA kernels use -infinity, and some return zeros for a fully masked row.
constexpr int kInfiniteMaskVariant = 2;
constexpr int kZeroMaskedRowVariant = 3;

// The optional operands that the multi-head operators have in common. Each may be empty.
struct MultiHeadOperands {
  Tensor key_mask;
  Tensor attention_bias;
  Tensor past_key;
  Tensor past_value;
  Tensor past_length;   // if present, the past is a buffer of fixed length, of which this many positions are valid
  Tensor beam_indices;  // [batch / beams, beams, buffer length]: the beam that holds each past position
};

struct MultiHeadResult {
  Tensor output;
  Tensor present_key;
  Tensor present_value;
  Tensor scores;  // before the softmax; computed only if output 3 is used
};

// Converts a `mask` in any of ONNX Runtime's forms to a bool tensor that broadcasts to the scores.
Tensor expand_key_mask(const Tensor& mask, int64_t batch_size, int64_t query_count, int64_t key_count) {
  const auto is_positive = [](const Tensor& x) { return apply(BinaryOp::less, Tensor::scalar(0), x); };
  // A mask that broadcasts along the keys has no effect on the softmax.
  if (mask.rank() == 2 && mask.size(1) == 1 && key_count != 1) return Tensor::scalar(1, DType::boolean);
  if (mask.rank() == 2) return is_positive(unsqueeze(mask, Shape{1, 2}));
  if (mask.rank() == 3) return is_positive(unsqueeze(mask, 1));
  // This form has a row and a column for every position up to the maximum sequence length.
  if (mask.rank() == 4) return is_positive(mask.slice(2, key_count - query_count, query_count).slice(3, 0, key_count));
  // The longer form appends cumulative query and key lengths, which add no information.
  if (mask.shape() == Shape{batch_size} || mask.shape() == Shape{3 * batch_size + 2})
    return make_length_mask(mask.slice(0, 0, batch_size), key_count);
  if (mask.shape() != Shape{2 * batch_size}) {
    fail("a mask of rank 1 must have {}, {} or {} elements for batch size {}, got shape {}", batch_size, 2 * batch_size,
         3 * batch_size + 2, batch_size, to_string(mask.shape()));
  }
  const Tensor is_after_start =
      apply(UnaryOp::logical_not, make_length_mask(mask.slice(0, batch_size, batch_size), key_count));
  return apply(BinaryOp::logical_and, make_length_mask(mask.slice(0, 0, batch_size), key_count), is_after_start);
}

// Returns the bias of the key mask and of the attribute "unidirectional", or an empty tensor if neither applies.
Tensor compute_mask_bias(OperatorContext& context, const Tensor& key_mask, const Tensor& query, int64_t key_count,
                         int64_t past_length) {
  const bool has_infinite_masks = context.precision().spec_variant >= kInfiniteMaskVariant;
  const int64_t query_count = query.size(2);
  const double filter_value = read_float_attribute(context, "mask_filter_value", -10000);
  Tensor bias;
  if (key_mask) {
    const bool is_excluded_by_length = has_infinite_masks && key_mask.rank() == 1;
    bias = where(expand_key_mask(key_mask, query.size(0), query_count, key_count), Tensor::scalar(0),
                 Tensor::scalar(is_excluded_by_length ? -HUGE_VAL : filter_value));
  }
  if (!context.get_bool_attribute("unidirectional") || query_count == 1) return bias;
  // The causal bias replaces the padding bias, so the two never add up to -infinity.
  return where(make_attention_window_mask(query_count, key_count, make_int64_scalar(past_length), -1, 0),
               bias ? bias : Tensor::scalar(0),
               Tensor::scalar(has_infinite_masks ? -HUGE_VAL : std::numeric_limits<float>::lowest()));
}

int64_t get_past_length(const MultiHeadOperands& operands) {
  if (static_cast<bool>(operands.past_key) != static_cast<bool>(operands.past_value))
    fail("the past key and the past value must both be present or both be absent");
  if (!operands.past_key) return 0;
  require_rank(operands.past_key, 4, "the past key");
  return operands.past_length ? to_int(operands.past_length) : operands.past_key.size(2);
}

// Returns the valid positions of `past`, each from the beam that `operands.beam_indices` selects.
Tensor read_valid_past(const Tensor& past, const MultiHeadOperands& operands) {
  if (!past || !operands.past_length) return past;
  Tensor valid_past = past.slice(2, 0, get_past_length(operands));
  if (!operands.beam_indices) return valid_past;
  require_rank(operands.beam_indices, 3, "the cache indirection");
  const int64_t beam_count = operands.beam_indices.size(1);
  const Tensor first_beams = align_to_axis(iota(operands.beam_indices.size(0)) * static_cast<double>(beam_count), 0, 3);
  const Tensor batch_indices = first_beams + operands.beam_indices.slice(2, 0, valid_past.size(2));
  return gather_elements(
      valid_past, reshape(batch_indices, {past.size(0), 1, valid_past.size(2), 1}).broadcast_to(valid_past.shape()), 0);
}

// Returns a copy of `buffer` with `current` written at position `offset`.
Tensor write_to_cache_buffer(const Tensor& buffer, const Tensor& current, int64_t offset) {
  Tensor result = copy_tensor(buffer);
  copy_into(result.slice(2, offset, current.size(2)), current);
  return result;
}

MultiHeadResult compute_multi_head_attention(OperatorContext& context, const QueryKeyValue& heads,
                                             const MultiHeadOperands& operands) {
  const int64_t past_length = get_past_length(operands);
  const Tensor key = append_to_past(read_valid_past(operands.past_key, operands), heads.key);
  const Tensor value = append_to_past(read_valid_past(operands.past_value, operands), heads.value);
  AttentionOptions options = read_microsoft_attention_options(context, heads.query.type());
  options.zeroes_masked_rows = context.precision().spec_variant == kZeroMaskedRowVariant;
  options.output_stage = AttentionOptions::Stage::biased;
  options.bias = compute_mask_bias(context, operands.key_mask, heads.query, key.size(2), past_length);
  if (operands.attention_bias) options.add_bias(operands.attention_bias);

  MultiHeadResult result{.present_key = key, .present_value = value};
  result.output = merge_heads(
      compute_attention(heads.query, key, value, options, context.is_output_used(3) ? &result.scores : nullptr));
  if (operands.past_key && operands.past_length) {
    result.present_key = write_to_cache_buffer(operands.past_key, heads.key, past_length);
    result.present_value = write_to_cache_buffer(operands.past_value, heads.value, past_length);
  }
  return result;
}

// Returns input `input_index` if the attribute "past_present_share_buffer" is set and the node has a past.
Tensor read_shared_past_length(OperatorContext& context, const Tensor& past, int input_index) {
  return context.get_bool_attribute("past_present_share_buffer") && past ? context.input(input_index) : Tensor();
}

// Applies the rotary embedding of GPT-NeoX, which has a fixed base and no table.
void rotate_with_fixed_base(OperatorContext& context, QueryKeyValue& heads, int64_t past_length) {
  constexpr double kRotaryBase = 10000;
  int64_t width = read_int_attribute(context, "rotary_embedding_dim", 0);
  if (!context.get_bool_attribute("do_rotary")) return;
  if (width == 0) width = heads.query.size(3);
  if (width < 2 || width > heads.query.size(3))
    fail("rotary_embedding_dim must be from 2 to the head size {}, got {}", heads.query.size(3), width);
  const Tensor exponents = cast(iota(width / 2), DType::f64) * (-2 / static_cast<double>(width));
  const Tensor angles = apply(BinaryOp::power, Tensor::scalar(kRotaryBase), exponents) *
                        unsqueeze(iota(heads.query.size(2)) + make_int64_scalar(past_length), 1);
  for (Tensor* x : {&heads.query, &heads.key})
    *x = apply_rotary_embedding(*x, apply(UnaryOp::cos, angles), apply(UnaryOp::sin, angles), false);
}

// Completes Attention and QAttention, whose `past` and present stack the key and the value.
void set_self_attention_outputs(OperatorContext& context, const Tensor& projection, const Tensor& past,
                                MultiHeadOperands operands) {
  if (past) {
    operands.past_key = select(past, 0, 0);
    operands.past_value = select(past, 0, 1);
  }
  QueryKeyValue heads = split_merged_projection(context, projection);
  rotate_with_fixed_base(context, heads, get_past_length(operands));
  const MultiHeadResult result = compute_multi_head_attention(context, heads, operands);
  context.set_output(0, result.output);
  if (context.is_output_used(1)) context.set_output(1, stack({result.present_key, result.present_value}, 0));
}

void run_microsoft_attention(OperatorContext& context) {
  const Tensor& x = get_float_input(context, 0);
  const Tensor past = context.optional_input(4);
  set_self_attention_outputs(
      context, matmul(x, context.input(1), context.select_accumulator(x.type()), context.optional_input(2)), past,
      {.key_mask = context.optional_input(3),
       .attention_bias = context.optional_input(5),
       .past_length = read_shared_past_length(context, past, 6)});
}

void run_quantised_attention(OperatorContext& context) {
  const Tensor past = context.optional_input(8);
  if (context.get_bool_attribute("past_present_share_buffer") && past)
    fail("past_present_share_buffer=1 needs the past sequence length, which is no input of this operator");
  const Tensor& bias = get_float_input(context, 2);
  const Tensor x = dequantise(context.input(0), reshape(get_float_input(context, 3), {}),
                              context.has_input(6) ? reshape(context.input(6), {}) : Tensor());
  // A kernel accumulates exact integers, so the sums are in float64 in every mode.
  const Tensor sums = matmul(x, subtract_zero_point(context.input(1), context.optional_input(7)), Accumulator::f64);
  set_self_attention_outputs(context, (sums * context.input(4) + bias).with_type(bias.type()), past,
                             {.key_mask = context.optional_input(5)});
}

void set_multi_head_outputs(OperatorContext& context, const Tensor& projection_bias,
                            const MultiHeadOperands& operands) {
  const QueryKeyValue heads = split_multi_head_operands(
      context, {get_float_input(context, 0), context.optional_input(1), context.optional_input(2)}, projection_bias);
  const MultiHeadResult result = compute_multi_head_attention(context, heads, operands);
  context.set_output(0, result.output);
  context.set_output(1, result.present_key);
  context.set_output(2, result.present_value);
  context.set_output(3, result.scores);
}

void run_multi_head_attention(OperatorContext& context) {
  set_multi_head_outputs(context, context.optional_input(3),
                         {.key_mask = context.optional_input(4),
                          .attention_bias = context.optional_input(5),
                          .past_key = context.optional_input(6),
                          .past_value = context.optional_input(7),
                          .past_length = context.optional_input(8),
                          .beam_indices = context.optional_input(9)});
}

// Input 8, the beam width, repeats a size of the cache indirection.
void run_decoder_masked_attention(OperatorContext& context) {
  context.ignore_attribute("output_qk", "the node's outputs determine it");
  const Tensor past_key = context.optional_input(5);
  set_multi_head_outputs(context, context.optional_input(10),
                         {.key_mask = context.optional_input(3),
                          .attention_bias = context.optional_input(4),
                          .past_key = past_key,
                          .past_value = context.optional_input(6),
                          .past_length = read_shared_past_length(context, past_key, 7),
                          .beam_indices = context.optional_input(9)});
}

constexpr uint32_t kMultiHeadTraits = kContraction | kHasSpecVariants;
constexpr QuantisedOperand kQuantisedAttentionWeights[] = {{1, 4, 7}};

constexpr OperatorDefinition kMultiHeadAttentionOperators[] = {
    {1, {"Attention", run_microsoft_attention, kMultiHeadTraits}, kMicrosoft},
    {1, {"QAttention", run_quantised_attention, kMultiHeadTraits, kQuantisedAttentionWeights}, kMicrosoft},
    {1, {"MultiHeadAttention", run_multi_head_attention, kMultiHeadTraits}, kMicrosoft},
    {1, {"DecoderMaskedMultiHeadAttention", run_decoder_masked_attention, kMultiHeadTraits}, kMicrosoft},
};

}  // namespace

std::span<const OperatorDefinition> get_multi_head_attention_operators() { return kMultiHeadAttentionOperators; }

}  // namespace tensorblame::onnx
