#pragma once

#include <optional>

#include "kernels/matmul.h"
#include "tensor/tensor.h"

namespace tensorblame {

// Convert between [batch, steps, heads * size] and [batch, heads, steps, size].
Tensor split_heads(const Tensor& x, int64_t head_count);
Tensor merge_heads(const Tensor& x);

// Returns a bool mask [..., query_count, key_count] that is true where key j is in [p - left_window_size,
// p + right_window_size], with p = `offset` + i for query i. A negative window size is unbounded. `offset` is a scalar,
// or its last two axes have size 1.
Tensor make_attention_window_mask(int64_t query_count, int64_t key_count, const Tensor& offset,
                                  int64_t left_window_size, int64_t right_window_size);

struct AttentionOptions {
  enum class Stage : uint8_t { scaled, capped, biased, weights };

  std::optional<double> scale;  // by default 1 / sqrt(size)
  double softcap = 0;           // above zero, scores become softcap * tanh(scores / softcap)
  Tensor bias;                  // broadcasts to the scores, [batch, heads, queries, keys]; may be empty
  Tensor sink_logits;           // [heads]: one more logit in each softmax, with no value; may be empty
  // The result for a query whose bias is -infinity at every key: zeros if true, otherwise NaN, as from a plain softmax.
  bool zeroes_masked_rows = false;
  // If true, the biased scores are rounded to float32, where a large finite bias absorbs them.
  bool rounds_biased_scores = false;
  Accumulator accumulator = Accumulator::f64;
  Stage output_stage = Stage::scaled;  // stage at which `scores` is returned
  double* max_abs_logit = nullptr;     // if not null, receives max |query * key'| before scaling

  void add_bias(const Tensor& additional_bias);
  // Adds `penalty` wherever `attention_mask` is zero.
  void add_mask(const Tensor& attention_mask, double penalty);
};

// Computes softmax(query * key' * scale + bias) * value on [batch, heads, steps, size]. Consecutive query heads may
// share one key/value head.
Tensor compute_attention(const Tensor& query, const Tensor& key, const Tensor& value, const AttentionOptions& options,
                         Tensor* scores = nullptr);

// Rotates pairs of the first 2 * n features of `x` by angles that broadcast to [..., n]. A pair is two adjacent
// features if `is_interleaved`, otherwise features i and n + i.
Tensor apply_rotary_embedding(const Tensor& x, const Tensor& cosines, const Tensor& sines, bool is_interleaved);

}  // namespace tensorblame
