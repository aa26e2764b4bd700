// Attention on a right-padded batch whose padding is removed. Token offsets, [batch, positions], list the index in the
// padded batch of each real token, and then of each padding token.
#include <cmath>

#include "formats/onnx/ops/attention_common.h"
#include "formats/onnx/ops/common.h"
#include "formats/onnx/ops/tables.h"
#include "kernels/convert.h"
#include "kernels/elementwise.h"
#include "kernels/indexing.h"
#include "kernels/ordering.h"
#include "kernels/reduce.h"
#include "kernels/tensor_manipulation.h"

namespace tensorblame::onnx {
namespace {

Tensor get_real_token_offsets(const Tensor& token_offsets, int64_t token_count) {
  return reshape(token_offsets, {token_offsets.count()}).slice(0, 0, token_count);
}

// Converts [batch, positions, features] to [`token_count`, features].
Tensor remove_padding(const Tensor& x, const Tensor& token_offsets, int64_t token_count) {
  return gather(flatten(x, 2), get_real_token_offsets(token_offsets, token_count), 0);
}

// Converts [tokens, ...] to [batch, positions, ...], with zeros at the padding.
Tensor restore_padding(const Tensor& tokens, const Tensor& token_offsets) {
  require_rank(token_offsets, 2, "the token offsets");
  require_min_rank(tokens, 2, "the tokens");
  Shape shape = tokens.shape();
  shape.front() = token_offsets.count();
  const Tensor rows =
      scatter_slices(full(shape, 0, tokens.type()), unsqueeze(get_real_token_offsets(token_offsets, tokens.size(0)), 1),
                     tokens, ScatterReduction::replace);
  shape.front() = token_offsets.size(1);
  shape.insert(shape.begin(), token_offsets.size(0));
  return reshape(rows, shape);
}

void run_remove_padding(OperatorContext& context) {
  const Tensor& x = context.input(0);
  const Tensor& lengths = context.input(1);
  require_rank(x, 3, "the input");
  require_shape(lengths, {x.size(0)}, "the token counts");
  const int64_t position_count = x.size(0) * x.size(1);
  const Tensor is_real = cast(reshape(make_length_mask(lengths, x.size(1)), {position_count}), DType::i64);
  const Tensor token_offsets = find_top_k_indices(is_real, 0, position_count, true);
  context.set_output(0, remove_padding(x, token_offsets, to_int(reduce_all(Reduction::sum, is_real))));
  context.set_output(1, cast(reshape(token_offsets, {x.size(0), x.size(1)}), DType::i32));
  context.set_output(2,
                     accumulate_along_axis(CumulativeOp::sum, crop_or_pad(lengths, 0, x.size(0) + 1), 0, true, false));
  context.set_output(3, reduce(Reduction::maximum, lengths, Shape{0}));
}

void run_restore_padding(OperatorContext& context) {
  context.set_output(restore_padding(context.input(0), context.input(1)));
}

// The inputs from `offsets_index` on are the token offsets, the cumulative sequence lengths and the attention bias.
void set_packed_attention_output(OperatorContext& context, const QueryKeyValue& heads, int offsets_index) {
  const Tensor& cumulative_lengths = context.input(offsets_index + 1);
  const int64_t batch_size = heads.query.size(0);
  require_shape(cumulative_lengths, {batch_size + 1}, "the cumulative sequence lengths");
  const Tensor lengths = cumulative_lengths.slice(0, 1, batch_size) - cumulative_lengths.slice(0, 0, batch_size);
  AttentionOptions options = read_microsoft_attention_options(context, heads.query.type());
  options.bias = context.optional_input(offsets_index + 2);
  options.add_mask(make_length_mask(lengths, heads.key.size(2)), -HUGE_VAL);
  context.set_output(remove_padding(merge_heads(compute_attention(heads.query, heads.key, heads.value, options)),
                                    context.input(offsets_index), context.input(0).size(0)));
}

void run_packed_attention(OperatorContext& context) {
  const Tensor& x = get_float_input(context, 0);
  const Tensor projection = matmul(x, context.input(1), context.select_accumulator(x.type()), context.input(2));
  set_packed_attention_output(context, split_merged_projection(context, restore_padding(projection, context.input(3))),
                              3);
}

void run_packed_multi_head_attention(OperatorContext& context) {
  context.ignore_attribute("mask_filter_value", "packed tokens have no padding to mask");
  const auto restore_operand = [&](int input_index) {
    return context.has_input(input_index) ? restore_padding(get_float_input(context, input_index), context.input(4))
                                          : Tensor();
  };
  const QueryKeyValue operands{restore_padding(get_float_input(context, 0), context.input(4)), restore_operand(1),
                               restore_operand(2)};
  set_packed_attention_output(context, split_multi_head_operands(context, operands, context.optional_input(3)), 4);
}

constexpr OperatorDefinition kPackedAttentionOperators[] = {
    {1, {"RemovePadding", run_remove_padding, kDataMovement}, kMicrosoft},
    {1, {"RestorePadding", run_restore_padding, kDataMovement}, kMicrosoft},
    {1, {"PackedAttention", run_packed_attention, kContraction | kHasSpecVariants}, kMicrosoft},
    {1, {"PackedMultiHeadAttention", run_packed_multi_head_attention, kContraction | kHasSpecVariants}, kMicrosoft},
};

}  // namespace

std::span<const OperatorDefinition> get_packed_attention_operators() { return kPackedAttentionOperators; }

}  // namespace tensorblame::onnx
