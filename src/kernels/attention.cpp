#include "kernels/attention.h"

#include <cmath>
#include <utility>

#include "kernels/convert.h"
#include "kernels/elementwise.h"
#include "kernels/reduce.h"
#include "kernels/rounding.h"
#include "kernels/tensor_manipulation.h"

namespace tensorblame {
namespace {

// The heads of `a` that share a head of `b` are stacked into one matrix.
Tensor multiply_grouped_heads(const Tensor& a, const Tensor& b, Accumulator accumulator) {
  const int64_t group_size = divide_evenly(a.size(1), b.size(1));
  const Tensor product = matmul(reshape(a, {a.size(0), b.size(1), group_size * a.size(2), a.size(3)}), b, accumulator);
  return reshape(product, {a.size(0), a.size(1), a.size(2), b.size(3)});
}

Tensor zero_masked_rows(const Tensor& weights, const Tensor& bias) {
  if (bias.rank() == 0) return zero_masked_rows(weights, unsqueeze(bias, 0));
  const Tensor is_row_masked =
      apply(BinaryOp::equal, reduce(Reduction::maximum, bias, Shape{-1}), Tensor::scalar(-HUGE_VAL));
  const bool has_masked_row =
      to_int(reduce(Reduction::sum, is_row_masked.with_type(DType::i64), make_axis_range(0, is_row_masked.rank()))) > 0;
  return has_masked_row ? where(is_row_masked, Tensor::scalar(0, weights.type()), weights) : weights;
}

Tensor compute_attention_weights(const Tensor& scores, const Tensor& sink_logits) {
  if (!sink_logits) return softmax(scores, -1);
  require_shape(sink_logits, {scores.size(1)}, "the sink logits");
  const Tensor sink_column =
      align_to_axis(sink_logits, 1, 4).broadcast_to({scores.size(0), scores.size(1), scores.size(2), 1});
  return softmax(concatenate({scores, sink_column.with_type(scores.type())}, 3), -1).slice(3, 0, scores.size(3));
}

}  // namespace

Tensor split_heads(const Tensor& x, int64_t head_count) {
  require_rank(x, 3, "the multi-head input");
  return reshape(x, {x.size(0), x.size(1), head_count, divide_evenly(x.size(2), head_count)}).swap_axes(1, 2);
}

Tensor merge_heads(const Tensor& x) {
  return reshape(x.swap_axes(1, 2), {x.size(0), x.size(2), x.size(1) * x.size(3)});
}

Tensor make_attention_window_mask(int64_t query_count, int64_t key_count, const Tensor& offset,
                                  int64_t left_window_size, int64_t right_window_size) {
  const Tensor key_positions = as_floats(iota(key_count));
  const Tensor query_positions = as_floats(unsqueeze(iota(query_count), 1) + offset);
  const double right_extent = right_window_size < 0 ? HUGE_VAL : static_cast<double>(right_window_size);
  Tensor mask = apply(BinaryOp::less_equal, key_positions, query_positions + Tensor::scalar(right_extent));
  if (left_window_size < 0) return mask;
  const Tensor first_positions = query_positions - Tensor::scalar(static_cast<double>(left_window_size));
  return apply(BinaryOp::logical_and, mask, apply(BinaryOp::less_equal, first_positions, key_positions));
}

void AttentionOptions::add_bias(const Tensor& additional_bias) {
  bias = bias ? bias + additional_bias : additional_bias;
}

void AttentionOptions::add_mask(const Tensor& attention_mask, double penalty) {
  add_bias(where(cast(attention_mask, DType::boolean), Tensor::scalar(0), Tensor::scalar(penalty)));
}

Tensor compute_attention(const Tensor& query, const Tensor& key, const Tensor& value, const AttentionOptions& options,
                         Tensor* scores) {
  require_rank(query, 4, "the query");
  require_rank(key, 4, "the key");
  require_shape(key, {query.size(0), key.size(1), key.size(2), query.size(3)}, "the key");
  require_shape(value, {key.size(0), key.size(1), key.size(2), value.size(-1)}, "the value");
  const double scale = options.scale.value_or(1 / std::sqrt(static_cast<double>(query.size(3))));
  Tensor current_scores = multiply_grouped_heads(query * scale, key.swap_axes(2, 3), options.accumulator);
  const auto capture_scores = [&](AttentionOptions::Stage stage) {
    if (scores != nullptr && stage == options.output_stage) *scores = current_scores;
  };
  capture_scores(AttentionOptions::Stage::scaled);
  if (options.max_abs_logit != nullptr && current_scores.count() > 0) {
    const double max_magnitude = std::max(to_float(reduce_all(Reduction::maximum, current_scores)),
                                          -to_float(reduce_all(Reduction::minimum, current_scores))) /
                                 std::abs(scale);
    if (std::isfinite(max_magnitude)) *options.max_abs_logit = max_magnitude;
  }
  if (options.softcap > 0) current_scores = apply(UnaryOp::tanh, current_scores / options.softcap) * options.softcap;
  capture_scores(AttentionOptions::Stage::capped);
  if (options.bias) current_scores = current_scores + options.bias.broadcast_to(current_scores.shape());
  if (options.bias && options.rounds_biased_scores)
    current_scores = round_to(std::move(current_scores), DType::f32).with_type(query.type());
  capture_scores(AttentionOptions::Stage::biased);
  current_scores = compute_attention_weights(current_scores, options.sink_logits);
  if (options.bias && options.zeroes_masked_rows) current_scores = zero_masked_rows(current_scores, options.bias);
  capture_scores(AttentionOptions::Stage::weights);
  return multiply_grouped_heads(current_scores, value, options.accumulator);
}

Tensor apply_rotary_embedding(const Tensor& x, const Tensor& cosines, const Tensor& sines, bool is_interleaved) {
  const int64_t pair_count = cosines.size(-1);
  const auto slice_component = [&](const Tensor& tensor, int64_t component_index) {
    return is_interleaved ? tensor.slice(-1, component_index, pair_count, 2)
                          : tensor.slice(-1, component_index * pair_count, pair_count);
  };
  Tensor result = copy_tensor(x);
  copy_into(slice_component(result, 0), slice_component(x, 0) * cosines - slice_component(x, 1) * sines);
  copy_into(slice_component(result, 1), slice_component(x, 0) * sines + slice_component(x, 1) * cosines);
  return result;
}

}  // namespace tensorblame
