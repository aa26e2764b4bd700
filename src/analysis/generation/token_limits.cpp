#include "analysis/generation/token_limits.h"

#include <algorithm>
#include <optional>

#include "analysis/generation/diagnostics.h"
#include "graph/input_constraints.h"
#include "support/fail.h"
#include "support/vector_utils.h"

namespace tensorblame {
namespace {

// Limits the memory that a declared shape can cause to be allocated.
constexpr int64_t kMaxRequiredTokenCount = int64_t{1} << 16;

// Returns the largest accepted count that is at most `count`, or else the smallest one.
int64_t select_token_count(const TokenCountLimits& limits, int64_t count) {
  const std::vector<int64_t>& counts = limits.enumerated_counts;
  if (counts.empty()) return std::max(std::min(count, limits.maximum), limits.minimum);
  const auto next_count = std::ranges::upper_bound(counts, count);
  return next_count == counts.begin() ? counts.front() : *std::prev(next_count);
}

std::vector<int64_t> repeat_to_length(std::vector<int64_t> tokens, int64_t length) {
  const size_t period = tokens.size();
  tokens.resize(length);
  for (size_t index = period; index < tokens.size(); ++index) tokens[index] = tokens[index - period];
  return tokens;
}

}  // namespace

bool TokenCountLimits::accepts_count(int64_t count) const { return select_token_count(*this, count) == count; }

TokenCountLimits get_token_count_limits(const DecoderFile& file) {
  const Graph& graph = file.graph;
  if (file.interface.tokens == kNoValue)
    fail("{}: no input takes token ids, so the model cannot run a prompt; name that input \"input_ids\"", graph.source);
  const ValueInfo& input = graph.values[file.interface.tokens];
  if (!input.shape) return {};
  const std::vector<Dimension>& shape = *input.shape;
  if (shape.size() != 2 || shape[0].size > 1 || shape[0].size == 0 || shape[1].size == 0) {
    fail("{}: input \"{}\" must accept the shape [1, tokens] to run a prompt; export the model with batch size 1",
         graph.source, input.name);
  }
  TokenCountLimits limits;
  if (shape[1].size > 0) {
    limits.enumerated_counts = {shape[1].size};
  } else if (input.constraints) {
    for (const Shape& enumerated_shape : input.constraints->enumerated_shapes) {
      if (enumerated_shape.size() == 2 && enumerated_shape[1] > 0)
        limits.enumerated_counts.push_back(enumerated_shape[1]);
    }
    std::ranges::sort(limits.enumerated_counts);
    if (const auto& bounds = input.constraints->bounds; bounds.size() == 2) {
      // torch.export gives every dynamic size a lower bound of 2, which it does not enforce.
      limits.minimum = bounds[1].minimum > 2 ? bounds[1].minimum : 1;
      limits.maximum = bounds[1].maximum;
    }
  }
  if (const int64_t count = select_token_count(limits, 1); count > kMaxRequiredTokenCount) {
    fail("{}: input \"{}\" requires {} tokens, more than the limit of {}; export the model with a shorter length",
         graph.source, input.name, count, kMaxRequiredTokenCount);
  }
  return limits;
}

bool has_self_attention_cache(const StaticDecoder& decoder) {
  return std::ranges::any_of(decoder.step_decoder->interface.caches,
                             [](const CachePort& cache) { return cache.input != kNoValue && !cache.is_cross; });
}

bool accepts_any_steps(const StaticDecoder& decoder) {
  const TokenCountLimits limits = get_token_count_limits(*decoder.prompt_decoder);
  return limits.accepts_count(1) && limits.accepts_count(kMaxRequiredTokenCount + 1) &&
         has_self_attention_cache(decoder) && get_token_count_limits(*decoder.step_decoder).accepts_count(1);
}

TokenSequence adapt_token_sequence(const StaticDecoder& decoder, const TokenSequence& tokens,
                                   ReportDiagnostics& diagnostics) {
  const TokenCountLimits prompt_limits = get_token_count_limits(*decoder.prompt_decoder);
  const bool has_cache = has_self_attention_cache(decoder);
  const std::string& source = decoder.prompt_decoder->graph.source;
  std::vector<int64_t> sequence = tokens.prompt;
  append(sequence, tokens.continuation);
  TokenSequence result;
  if (has_cache && get_token_count_limits(*decoder.step_decoder).accepts_count(1)) {
    const int64_t prompt_length = select_token_count(prompt_limits, std::ssize(tokens.prompt));
    const int64_t total_length = std::max(std::ssize(sequence), prompt_length + std::ssize(tokens.continuation));
    sequence = repeat_to_length(std::move(sequence), total_length);
    result = {{sequence.begin(), sequence.begin() + prompt_length}, {sequence.begin() + prompt_length, sequence.end()}};
  } else {
    // In a causal model, one call on the whole sequence gives the logits of every step.
    const int64_t length = select_token_count(prompt_limits, std::ssize(sequence));
    result.prompt = repeat_to_length(std::move(sequence), length);
    if (has_cache && !tokens.continuation.empty())
      diagnostics.unchecked.push_back(diagnostics::kDecodeStepsUnchecked(decoder.step_decoder->graph.source));
  }
  if (result.prompt != tokens.prompt || result.continuation != tokens.continuation) {
    diagnostics.notes.push_back(
        diagnostics::kTokenSequenceAdapted(source, std::ssize(result.prompt), std::ssize(result.continuation)));
  }
  return result;
}

}  // namespace tensorblame
