#pragma once

#include <memory>
#include <string>
#include <vector>

#include "analysis/generation/static_decoder.h"
#include "graph/generation.h"
#include "tensorblame/diagnostic.h"

// Converts an exported decoder into a generation graph: see graph/generation.h.
namespace tensorblame {

struct UnrollRequest {
  TokenSequence tokens;
  std::string token_input_name;  // of step 0 in the result
  NamedTensor encoder_input;     // empty for a decoder-only model
  Tensor encoder_mask;           // empty if no position is padded
};

// One run of one file. The ids are values of the generation graph, in the order of the file's inputs and outputs.
struct DecoderCall {
  std::shared_ptr<const DecoderFile> file;
  std::vector<ValueId> inputs;
  std::vector<ValueId> outputs;
};

struct UnrolledDecoder {
  Graph graph;  // its inputs are fixed
  std::vector<DecoderCall> calls;
  bool has_only_last_logits = false;  // the model omits the logits of the prompt's other positions
};

// Returns whether `request` is one call of a model that has no cache, and has inputs that no decoder has.
bool is_single_forward_pass(const StaticDecoder& decoder, const UnrollRequest& request);

// Builds the masks, positions and caches from the interface of `decoder`. Throws Error if that interface is not
// understood, or does not accept the steps of `request`.
UnrolledDecoder unroll_decoder(const StaticDecoder& decoder, const UnrollRequest& request, Diagnostics& notes);

}  // namespace tensorblame
