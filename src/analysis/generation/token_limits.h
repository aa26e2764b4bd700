#pragma once

#include <cstdint>
#include <limits>
#include <vector>

#include "analysis/generation/static_decoder.h"
#include "graph/generation.h"
#include "tensorblame/report.h"

// Divides a sequence of tokens into steps that a static decoder accepts. The other model gets the same steps, so the
// tensors of both have the same shapes, and no padding is needed.
namespace tensorblame {

// The numbers of tokens that one call accepts.
struct TokenCountLimits {
  int64_t minimum = 1;
  int64_t maximum = std::numeric_limits<int64_t>::max();
  std::vector<int64_t> enumerated_counts;  // in ascending order; if not empty, only these are accepted

  bool accepts_count(int64_t count) const;
};

// Throws Error if `file` has no input of token ids with the shape [1, tokens].
TokenCountLimits get_token_count_limits(const DecoderFile& file);

// Whether `decoder` reads a cache that its previous step wrote.
bool has_self_attention_cache(const StaticDecoder& decoder);

// Whether `decoder` declares no limit on the length of a prompt, and has a cache for decode steps.
bool accepts_any_steps(const StaticDecoder& decoder);

// Returns `tokens`, divided into steps that `decoder` accepts. The prompt is repeated or truncated to reach a fixed
// length. Adds a note to `diagnostics` if the result differs, and an unchecked item if it cannot exercise the cache.
TokenSequence adapt_token_sequence(const StaticDecoder& decoder, const TokenSequence& tokens,
                                   ReportDiagnostics& diagnostics);

}  // namespace tensorblame
