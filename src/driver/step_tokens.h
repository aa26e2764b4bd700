#pragma once

#include <span>
#include <vector>

#include "analysis/generation/unroll.h"
#include "analysis/inputs/inputs.h"
#include "driver/options.h"

// The inputs of a generation graph, where static decoders determine them and not a recording.
namespace tensorblame::driver {

// Returns whether --inputs or --shape describe something other than one unpadded sequence that starts at position 0.
bool requests_forward_pass(const CommandOptions& options);

// Returns the token input of each step, in steps that all `decoders` accept. The decode steps repeat the prompt.
std::vector<UserInputTensor> select_step_inputs(std::span<const StaticDecoder> decoders, const CommandOptions& options,
                                                ReportDiagnostics& diagnostics);

// Returns `step_inputs` and, if they are those of an encoder-decoder, its --inputs or its tokenised prompt.
std::vector<UserInputTensor> add_encoder_inputs(std::vector<UserInputTensor> step_inputs,
                                                const CommandOptions& options);

// `inputs` are those of a generation graph.
UnrollRequest make_unroll_request(const std::vector<UserInputTensor>& inputs);

}  // namespace tensorblame::driver
