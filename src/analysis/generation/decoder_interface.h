#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "graph/graph.h"

// Classifies the inputs and outputs of a language model that keeps a cache between calls.
namespace tensorblame {

enum class DecoderInputKind : uint8_t {
  unknown,
  tokens,
  padding_mask,   // [batch, keys]
  causal_mask,    // [..., queries, keys]
  positions,      // of the new tokens, or of the first one if there is only one element
  past_length,    // the number of preceding tokens
  total_length,   // `past_length` plus `token_count`
  last_position,  // `total_length` minus 1
  token_count,    // the number of new tokens
  cache_flag,     // whether the cache is filled
  cache,
  encoder_mask,
  encoder_output,
  optional,  // has a default value
};

// A tensor that one call passes to the next.
struct CachePort {
  std::string key;            // equal for the same cache in all files of one export
  ValueId input = kNoValue;   // a graph input, or the constant that holds the initial value
  ValueId output = kNoValue;  // at least one of the two is set
  bool is_state = false;      // see graph/state.h
  bool is_cross = false;      // depends only on the encoder, so it is written once
};

struct DecoderInterface {
  std::vector<DecoderInputKind> input_kinds;  // indexed like Graph::inputs
  std::vector<CachePort> caches;
  ValueId tokens = kNoValue;
  ValueId logits = kNoValue;  // the output that is named so, or else the only one that is not a cache
  std::vector<ValueId> other_outputs;
};

// Accepts any graph: an input that has no recognised role is `unknown`.
DecoderInterface analyse_decoder_interface(const Graph& graph);

// Returns the first self-attention cache that is updated and holds keys or values, as opposed to a counter, or null.
const CachePort* find_key_value_cache(const Graph& graph, const DecoderInterface& interface);

// Returns the declared length of a self-attention mask, which is -1 if it is dynamic. Returns nullopt without a mask.
std::optional<int64_t> find_mask_length(const Graph& graph, const DecoderInterface& interface);

// Returns the number of positions that each attention of `graph` reads whatever the step, or 0 if that number grows.
int64_t find_fixed_attention_length(const Graph& graph);

}  // namespace tensorblame
