#pragma once

#include "executor/operator_context.h"
#include "kernels/attention.h"

// Helpers shared by the attention operators. Tensors with split heads are [batch, heads, positions, head size].
namespace tensorblame::onnx {

Tensor make_int64_scalar(int64_t value);

// Returns a bool mask of shape [batch, 1, 1, key_count] that is true for the first `lengths[b]` keys.
Tensor make_length_mask(const Tensor& lengths, int64_t key_count);

// Concatenates along the position axis. `past` may be empty.
Tensor append_to_past(const Tensor& past, const Tensor& current);

// Reads the attribute "scale" of a com.microsoft attention, where zero selects the default. Specification variants
// model real kernels, which hold the biased scores in float32.
AttentionOptions read_microsoft_attention_options(OperatorContext& context, DType query_type);

struct QueryKeyValue {
  Tensor query;
  Tensor key;
  Tensor value;
};

// Splits a merged projection [batch, positions, query + key + value] by the attributes "qkv_hidden_sizes" and
// "num_heads".
QueryKeyValue split_merged_projection(OperatorContext& context, const Tensor& projection);

// Splits the operands of MultiHeadAttention by head, and adds the merged projection `bias`, which may be empty. The
// key and value are empty if the query packs them, and the value is empty if the key packs it.
QueryKeyValue split_multi_head_operands(OperatorContext& context, QueryKeyValue operands, const Tensor& bias);

}  // namespace tensorblame::onnx
