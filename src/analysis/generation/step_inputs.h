#pragma once

#include <cstdint>

#include "analysis/generation/cache_layout.h"
#include "analysis/generation/decoder_interface.h"

// Builds the masks, positions and empty caches of one call of a decoder.
namespace tensorblame {

struct StepExtent {
  int64_t past_length = 0;
  int64_t token_count = 0;
  CacheLayout layout;

  int64_t get_total_length() const { return past_length + token_count; }
};

// Returns the value of `input`, whose `kind` is a self-attention mask, a position, a length, a flag or `optional`.
// Throws Error if the step does not fit its declared shape.
Tensor make_step_input(const Graph& graph, ValueId input, DecoderInputKind kind, const StepExtent& extent);

// Returns the value of the cache `input` before the first call: empty if it grows, and otherwise zeros.
Tensor make_initial_cache(const Graph& graph, ValueId input);

}  // namespace tensorblame
