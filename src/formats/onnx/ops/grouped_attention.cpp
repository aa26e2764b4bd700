// ONNX Runtime's GroupQueryAttention and SparseAttention, in which each batch entry has its own cache length.
#include <algorithm>
#include <cmath>

#include "formats/onnx/ops/attention_common.h"
#include "formats/onnx/ops/common.h"
#include "formats/onnx/ops/tables.h"
#include "kernels/convert.h"
#include "kernels/elementwise.h"
#include "kernels/indexing.h"
#include "kernels/reduce.h"
#include "kernels/tensor_manipulation.h"

namespace tensorblame::onnx {
namespace {

// Bits of PrecisionConfig::spec_variant.
constexpr int kWiderWindowVariant = 1;      // up to ONNX Runtime 1.23, local_window_size excludes the query's position
constexpr int kPromptPositionsVariant = 2;  // the CUDA kernels read every position id of a prompt

// The positions that one call covers. Each tensor is int64 [batch, 1, 1, 1], unless its comment gives another shape.
struct SequenceLayout {
  bool is_prompt = false;  // a prompt is right-padded; in a later call, the queries end at `lengths`
  int64_t total_length = 0;
  int64_t key_count = 0;   // at least `total_length` and every element of `lengths`
  Tensor lengths;          // including this call's tokens
  Tensor past_lengths;     // the valid positions in the past
  Tensor query_positions;  // [batch, 1, queries, 1]
};

// Returns the query, key and value split by head. All three may be packed into input 0.
QueryKeyValue split_grouped_operands(OperatorContext& context) {
  const Tensor& query = get_float_input(context, 0);
  const auto head_count = context.get_attribute<int64_t>("num_heads");
  const auto kv_head_count = context.get_attribute<int64_t>("kv_num_heads");
  if (context.has_input(1)) {
    return {split_heads(query, head_count), split_heads(context.input(1), kv_head_count),
            split_heads(context.input(2), kv_head_count)};
  }
  if (head_count < 1 || head_count > query.size(-1) || kv_head_count < 1 || kv_head_count > head_count) {
    fail("num_heads={} and kv_num_heads={} are invalid for query shape {}", head_count, kv_head_count,
         to_string(query.shape()));
  }
  const std::vector<Tensor> parts =
      split(split_heads(query, head_count + 2 * kv_head_count), 1, Shape{head_count, kv_head_count, kv_head_count});
  return {parts[0], parts[1], parts[2]};
}

// A node with no new keys reads a cache that another layer has already updated.
SequenceLayout compute_sequence_layout(const QueryKeyValue& heads, const Tensor& lengths, int64_t total_length) {
  const int64_t query_count = heads.query.size(2);
  const int64_t new_key_count = heads.key.size(2);
  if (new_key_count != query_count && new_key_count != 0)
    fail("the key must have 0 or {} positions, like the query, got {}", query_count, new_key_count);
  const Shape entry_shape{heads.query.size(0), 1, 1, 1};
  SequenceLayout layout{.is_prompt = total_length == query_count,
                        .total_length = total_length,
                        .key_count = total_length,
                        .lengths = reshape(lengths, {lengths.count(), 1, 1, 1}).broadcast_to(entry_shape)};
  for (const int64_t length : to_ints(lengths)) {
    if (!layout.is_prompt && length < query_count)
      fail("sequence length {} is less than the number of new positions, {}", length, query_count);
    layout.key_count = std::max(layout.key_count, length);
  }
  const Tensor offsets =
      layout.is_prompt ? full(entry_shape, 0, DType::i64) : layout.lengths - make_int64_scalar(query_count);
  layout.past_lengths = new_key_count == 0 ? layout.lengths : offsets;
  layout.query_positions = offsets + unsqueeze(iota(query_count), 1);
  return layout;
}

// Returns a bool mask [batch, 1, `row_count`, 1] that is true for the first `lengths[b]` rows.
Tensor make_row_mask(const Tensor& lengths, int64_t row_count) {
  return make_length_mask(lengths, row_count).swap_axes(2, 3);
}

// Returns the rows of `x` at `positions`, [batch, 1, rows, 1], and zeros where a position is outside `x`.
Tensor gather_positions(const Tensor& x, const Tensor& positions) {
  const Tensor zero_row = make_int64_scalar(x.size(2));
  const Tensor indices = where(apply(BinaryOp::less, positions, make_int64_scalar(0)), zero_row,
                               apply(BinaryOp::minimum, positions, zero_row));
  return gather_slices(crop_or_pad(x, 2, x.size(2) + 1),
                       indices.broadcast_to({x.size(0), x.size(1), positions.size(2), 1}), 2);
}

// Returns the first `row_count` positions of each sequence: the valid past, then `current`, then zeros. Row 0 of `past`
// holds position `evicted_counts[b]`.
Tensor assemble_sequence(const Tensor& past, const Tensor& current, const SequenceLayout& layout,
                         const Tensor& evicted_counts, int64_t row_count) {
  const Tensor positions = unsqueeze(iota(row_count), 1);
  Tensor new_rows = gather_positions(current, positions - layout.past_lengths);
  if (!past) return new_rows;
  require_shape(past, {current.size(0), current.size(1), past.size(2), current.size(3)}, "the past");
  return where(make_row_mask(layout.past_lengths, row_count), gather_positions(past, positions - evicted_counts),
               new_rows);
}

// Returns how many of the first `lengths` positions a sliding cache has dropped. Once it is full, it drops all the
// positions outside the window at once.
Tensor count_evicted_positions(const Tensor& lengths, int64_t capacity, int64_t window_size) {
  const Tensor block_size = make_int64_scalar(capacity - window_size + 1);
  const Tensor excess = apply(BinaryOp::maximum, lengths - make_int64_scalar(capacity), make_int64_scalar(0));
  return (excess + block_size - 1) / block_size * block_size;
}

// Returns `x`, with PrecisionConfig::unspecified_value, if it is set, wherever `is_specified` is false.
Tensor mark_unspecified_elements(const OperatorContext& context, const Tensor& x, const Tensor& is_specified) {
  const std::optional<double> replacement = context.precision().unspecified_value;
  return replacement ? where(is_specified, x, Tensor::scalar(*replacement, x.type())) : x;
}

// Sets output `output_index` to the updated cache, and returns `layout.key_count` positions with zeros at the padding.
// `cache_window_size` is the attention window of a sliding cache, or 0 for a cache that keeps every position.
Tensor update_cache(OperatorContext& context, int output_index, const Tensor& current, const SequenceLayout& layout,
                    int64_t cache_window_size) {
  const Tensor past = context.optional_input(2 + output_index);
  const int64_t capacity = past ? past.size(2) : 0;
  Tensor sequence;
  Tensor present;
  Tensor present_lengths = layout.lengths;
  if (cache_window_size == 0) {
    const int64_t row_count = std::max(layout.total_length, capacity);
    if (layout.key_count > row_count)
      fail("sequence length {} exceeds the cache length {}", layout.key_count, row_count);
    sequence = present =
        assemble_sequence(past, current, layout, full(layout.lengths.shape(), 0, DType::i64), row_count);
  } else {
    if (capacity < cache_window_size)
      fail("a sliding cache must hold local_window_size={} positions, got {}", cache_window_size, capacity);
    sequence =
        assemble_sequence(past, current, layout,
                          count_evicted_positions(layout.past_lengths, capacity, cache_window_size), layout.key_count);
    const Tensor evicted_counts = count_evicted_positions(layout.lengths, capacity, cache_window_size);
    present = gather_positions(sequence, evicted_counts + unsqueeze(iota(capacity), 1));
    present_lengths = layout.lengths - evicted_counts;
  }
  context.set_output(output_index,
                     mark_unspecified_elements(context, present, make_row_mask(present_lengths, present.size(2))));
  return where(make_row_mask(layout.lengths, layout.key_count), sequence.slice(2, 0, layout.key_count),
               Tensor::scalar(0, sequence.type()));
}

// Rotates the query and the new keys by the tables at inputs `cosine_index` and `cosine_index + 1`. `positions` is
// [batch, 1, queries].
void rotate_grouped_operands(OperatorContext& context, QueryKeyValue& heads, const Tensor& positions,
                             int cosine_index) {
  const bool is_interleaved = context.get_bool_attribute("rotary_interleaved");
  if (!context.get_bool_attribute("do_rotary")) return;
  const Tensor cosines = gather(context.input(cosine_index), positions, 0);
  const Tensor sines = gather(context.input(cosine_index + 1), positions, 0);
  heads.query = apply_rotary_embedding(heads.query, cosines, sines, is_interleaved);
  if (heads.key.size(2) > 0) heads.key = apply_rotary_embedding(heads.key, cosines, sines, is_interleaved);
}

// Returns a bool mask [batch, 1, queries, keys] of the keys that each query attends to. A negative `window_size` is
// unbounded.
Tensor make_visibility_mask(const SequenceLayout& layout, bool is_causal, int64_t window_size) {
  const Tensor distances = layout.query_positions - iota(layout.key_count);
  Tensor is_visible = make_length_mask(layout.lengths, layout.key_count);
  if (is_causal)
    is_visible = apply(BinaryOp::logical_and, is_visible, apply(BinaryOp::less_equal, make_int64_scalar(0), distances));
  if (window_size < 0) return is_visible;
  return apply(BinaryOp::logical_and, is_visible, apply(BinaryOp::less, distances, make_int64_scalar(window_size)));
}

// The rows of padded queries are unspecified. They hold the attention to the valid keys, as in a graph with a padding
// mask, or zeros if no valid key is visible.
Tensor finalise_query_rows(const OperatorContext& context, const Tensor& rows, const SequenceLayout& layout) {
  if (!layout.is_prompt) return rows;
  const Tensor is_real = apply(BinaryOp::less, layout.query_positions, layout.lengths);
  const Tensor finite_rows = where(apply(UnaryOp::is_nan, rows), Tensor::scalar(0, rows.type()), rows);
  return mark_unspecified_elements(context, where(is_real, rows, finite_rows), is_real);
}

// Returns the rotary positions of GroupQueryAttention. A prompt counts up from the first position id.
Tensor read_rotary_positions(const OperatorContext& context, const SequenceLayout& layout) {
  Tensor query_positions = select(layout.query_positions, 3, 0);
  if (!context.has_input(9)) return query_positions;
  const Tensor& position_ids = context.input(9);
  require_rank(position_ids, 2, "the position ids");
  if (layout.is_prompt && (context.precision().spec_variant & kPromptPositionsVariant) == 0)
    return query_positions + position_ids.slice(0, 0, 1).slice(1, 0, 1);
  return unsqueeze(position_ids.slice(1, 0, query_positions.size(2)), 1);
}

void normalise_query_and_key(OperatorContext& context, QueryKeyValue& heads) {
  const double epsilon = read_float_attribute(context, "qk_norm_epsilon", 1e-6F);
  if (!context.has_input(14) && !context.has_input(15)) return;
  heads.query = normalise(heads.query, {.epsilon = epsilon, .subtract_mean = false, .scale = context.input(14)});
  heads.key = normalise(heads.key, {.epsilon = epsilon, .subtract_mean = false, .scale = context.input(15)});
}

void reject_quantised_cache(OperatorContext& context) {
  for (const std::string_view name : {"k_quant_type", "v_quant_type"}) {
    if (const auto type = context.get_attribute<std::string>(name, "NONE"); type != "NONE")
      fail<Unsupported>("a quantised cache ({}={}) is not supported", name, type);
  }
  context.ignore_attribute("kv_cache_bit_width", "it applies only to a quantised cache");
}

// Sets output 3 from the `scores` before or after the softmax. The CPU kernel writes zeros at the invisible keys.
void set_grouped_score_output(OperatorContext& context, const Tensor& scores, const Tensor& is_visible,
                              const SequenceLayout& layout) {
  const Tensor visible_scores =
      mark_unspecified_elements(context, where(is_visible, scores, Tensor::scalar(0, scores.type())),
                                make_length_mask(layout.lengths, layout.key_count));
  context.set_output(3, finalise_query_rows(context, visible_scores, layout).slice(3, 0, layout.total_length));
}

AttentionOptions read_group_query_options(OperatorContext& context, const Tensor& query, int64_t key_count) {
  AttentionOptions options = read_microsoft_attention_options(context, query.type());
  options.softcap = read_float_attribute(context, "softcap", 0);
  if (context.has_input(10)) options.bias = crop_or_pad(context.input(10), -1, key_count);
  if (read_int_attribute(context, "smooth_softmax", -1) == 1)
    options.sink_logits = full({query.size(1)}, 0, query.type());
  if (context.has_input(11)) options.sink_logits = context.input(11);
  const int64_t score_stage = read_int_attribute(context, "qk_output", 0);
  if (context.is_output_used(3) && score_stage != 1 && score_stage != 2)
    fail("qk_output must be 1 or 2 if output 3 is present, got {}", score_stage);
  options.output_stage = score_stage == 1 ? AttentionOptions::Stage::biased : AttentionOptions::Stage::weights;
  return options;
}

void run_group_query_attention(OperatorContext& context) {
  constexpr int kKnownInputCount = 16;
  if (context.input_count() > kKnownInputCount) fail<Unsupported>("input {} is not supported", kKnownInputCount);
  reject_quantised_cache(context);
  QueryKeyValue heads = split_grouped_operands(context);
  const SequenceLayout layout =
      compute_sequence_layout(heads, cast(context.input(5), DType::i64) + 1, to_int(context.input(6)));
  normalise_query_and_key(context, heads);
  rotate_grouped_operands(context, heads, read_rotary_positions(context, layout), 7);

  int64_t window_size = std::min<int64_t>(read_int_attribute(context, "local_window_size", -1), INT32_MAX);
  const bool has_sliding_cache = context.get_bool_attribute("sliding_window_cache");
  if (has_sliding_cache && window_size < 1)
    fail("sliding_window_cache=1 needs a positive local_window_size, got {}", window_size);
  const Tensor key = update_cache(context, 1, heads.key, layout, has_sliding_cache ? window_size : 0);
  const Tensor value = update_cache(context, 2, heads.value, layout, has_sliding_cache ? window_size : 0);
  if (window_size >= 0 && !has_sliding_cache) window_size += context.precision().spec_variant & kWiderWindowVariant;

  AttentionOptions options = read_group_query_options(context, heads.query, layout.key_count);
  const Tensor is_visible = make_visibility_mask(layout, context.get_bool_attribute("causal", true), window_size);
  options.bias = where(is_visible, options.bias ? options.bias : Tensor::scalar(0), Tensor::scalar(-HUGE_VAL));
  // A row that the bias masks completely is NaN in a plain softmax, and zero in some fused kernels.
  options.zeroes_masked_rows = window_size == 0 || context.precision().spec_variant > 0;
  Tensor scores;
  const Tensor result =
      compute_attention(heads.query, key, value, options, context.is_output_used(3) ? &scores : nullptr);
  context.set_output(0, merge_heads(finalise_query_rows(context, result, layout)));
  if (scores) set_grouped_score_output(context, scores, is_visible, layout);
}

// Expands block layouts in compressed sparse row form to a bool tensor [layouts, blocks, blocks].
Tensor expand_block_layouts(const Tensor& row_offsets, const Tensor& column_indices) {
  require_rank(row_offsets, 2, "the block row indices");
  require_shape(column_indices, {row_offsets.size(0), column_indices.size(-1)}, "the block column indices");
  const int64_t block_count = row_offsets.size(1) - 1;
  const Tensor layouts = copy_tensor(full({row_offsets.size(0), block_count, block_count}, 0, DType::i64));
  for (int64_t layout_index = 0; layout_index < row_offsets.size(0); ++layout_index) {
    const std::vector<int64_t> offsets = to_ints(select(row_offsets, 0, layout_index));
    for (int64_t row = 0; row < block_count; ++row) {
      const Tensor columns =
          select(column_indices, 0, layout_index).slice(0, offsets[row], offsets[row + 1] - offsets[row]);
      copy_into(
          select(select(layouts, 0, layout_index), 0, row),
          reduce(Reduction::sum, cast(one_hot(columns, block_count, 1), DType::i64), Shape{0}).view_as({block_count}));
    }
  }
  return cast(layouts, DType::boolean);
}

// Returns a bool mask [batch, heads, queries, keys]. The heads use the block layouts cyclically.
Tensor make_block_sparse_mask(OperatorContext& context, const SequenceLayout& layout, int64_t head_count) {
  const auto block_size = context.get_attribute<int64_t>("sparse_block_size");
  if (block_size < 1) fail("sparse_block_size must be positive, got {}", block_size);
  const Tensor layouts = expand_block_layouts(context.input(5), context.input(6));
  const Tensor head_layouts = tile(layouts, Shape{divide_evenly(head_count, layouts.size(0)), 1, 1});
  const Tensor query_blocks = squeeze(layout.query_positions, Shape{1, 3}) / make_int64_scalar(block_size);
  const Tensor block_rows = gather(head_layouts, query_blocks, 1).swap_axes(0, 1);
  return gather(block_rows, iota(layout.key_count) / make_int64_scalar(block_size), 3);
}

void run_sparse_attention(OperatorContext& context) {
  QueryKeyValue heads = split_grouped_operands(context);
  const SequenceLayout layout =
      compute_sequence_layout(heads, cast(context.input(8), DType::i64), to_int(context.input(7)));
  rotate_grouped_operands(context, heads, select(layout.query_positions, 3, 0), 9);
  const Tensor key = update_cache(context, 1, heads.key, layout, 0);
  const Tensor value = update_cache(context, 2, heads.value, layout, 0);
  AttentionOptions options = read_microsoft_attention_options(context, heads.query.type());
  options.add_mask(apply(BinaryOp::logical_and, make_visibility_mask(layout, true, -1),
                         make_block_sparse_mask(context, layout, heads.query.size(1))),
                   -HUGE_VAL);
  context.set_output(
      0, merge_heads(finalise_query_rows(context, compute_attention(heads.query, key, value, options), layout)));
}

constexpr uint32_t kGroupedAttentionTraits = kContraction | kHasUnspecifiedElements;

constexpr OperatorDefinition kGroupedAttentionOperators[] = {
    {1, {"GroupQueryAttention", run_group_query_attention, kGroupedAttentionTraits | kHasSpecVariants}, kMicrosoft},
    {1, {"SparseAttention", run_sparse_attention, kGroupedAttentionTraits}, kMicrosoft},
};

}  // namespace

std::span<const OperatorDefinition> get_grouped_attention_operators() { return kGroupedAttentionOperators; }

}  // namespace tensorblame::onnx
