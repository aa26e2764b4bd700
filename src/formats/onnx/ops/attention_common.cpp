#include "formats/onnx/ops/attention_common.h"

#include "formats/formulas.h"
#include "kernels/convert.h"
#include "kernels/elementwise.h"
#include "kernels/tensor_manipulation.h"

namespace tensorblame::onnx {
namespace {

// Returns component `index` of `packed`, [batch, positions, heads, `component_count`, head size], with merged heads.
Tensor unpack_head_component(const Tensor& packed, int64_t head_count, int64_t component_count, int64_t index) {
  require_shape(packed, {packed.size(0), packed.size(1), head_count, component_count, packed.size(-1)},
                "the packed operand");
  return merge_heads(select(packed, 3, index).swap_axes(1, 2));
}

QueryKeyValue unpack_multi_head_operands(const QueryKeyValue& operands, int64_t head_count) {
  const auto& [query, key, value] = operands;
  if (key && value) return operands;
  if (value) fail("the value is present, but the key is absent");
  if (key) return {query, unpack_head_component(key, head_count, 2, 0), unpack_head_component(key, head_count, 2, 1)};
  if (query.rank() == 3) {
    const std::vector<Tensor> parts = split(query, 2, Shape(3, divide_evenly(query.size(2), 3)));
    return {parts[0], parts[1], parts[2]};
  }
  return {unpack_head_component(query, head_count, 3, 0), unpack_head_component(query, head_count, 3, 1),
          unpack_head_component(query, head_count, 3, 2)};
}

}  // namespace

Tensor make_int64_scalar(int64_t value) { return Tensor::scalar(static_cast<double>(value), DType::i64); }

Tensor make_length_mask(const Tensor& lengths, int64_t key_count) {
  return apply(BinaryOp::less, iota(key_count), align_to_axis(lengths, 0, 4));
}

Tensor append_to_past(const Tensor& past, const Tensor& current) {
  return past ? concatenate({past, current}, 2) : current;
}

AttentionOptions read_microsoft_attention_options(OperatorContext& context, DType query_type) {
  const double scale = read_float_attribute(context, "scale", 0);
  return {.scale = scale == 0 ? std::nullopt : std::optional(scale),
          .rounds_biased_scores = context.precision().spec_variant > 0,
          .accumulator = context.select_accumulator(query_type),
          .max_abs_logit = track_max_logit(context)};
}

QueryKeyValue split_merged_projection(OperatorContext& context, const Tensor& projection) {
  const auto sizes = context.get_attribute<Shape>("qkv_hidden_sizes", Shape(3, projection.size(-1) / 3));
  if (sizes.size() != 3) fail("qkv_hidden_sizes must have 3 elements, got {}", to_string(sizes));
  const auto head_count = context.get_attribute<int64_t>("num_heads");
  const std::vector<Tensor> parts = split(projection, -1, sizes);
  return {split_heads(parts[0], head_count), split_heads(parts[1], head_count), split_heads(parts[2], head_count)};
}

QueryKeyValue split_multi_head_operands(OperatorContext& context, QueryKeyValue operands, const Tensor& bias) {
  const auto head_count = context.get_attribute<int64_t>("num_heads");
  operands = unpack_multi_head_operands(operands, head_count);
  const int64_t hidden_size = operands.query.size(-1);
  const auto split_operand = [&](const Tensor& x, int64_t index) {
    // A key or value with split heads comes from a cache, and already includes its bias.
    if (index > 0 && x.rank() == 4) return x;
    return split_heads(bias ? x + bias.slice(0, index * hidden_size, x.size(-1)) : x, head_count);
  };
  return {split_operand(operands.query, 0), split_operand(operands.key, 1), split_operand(operands.value, 2)};
}

}  // namespace tensorblame::onnx
