#pragma once

#include "support/diagnostic_spec.h"

// The diagnostic codes for caches and decode steps.
namespace tensorblame::diagnostics {

// `model` is "reference" or "candidate".
inline constexpr DiagnosticSpec<Text, Texts> kExtraCacheOutputs{"extra_cache_outputs", "model", "outputs"};
inline constexpr DiagnosticSpec<Text, Texts> kDecoderOutputsIgnored{"decoder_outputs_ignored", "model", "outputs"};
inline constexpr DiagnosticSpec<Text, Integer, Integer> kTokenSequenceAdapted{"token_sequence_adapted", "model",
                                                                              "prompt_length", "decode_step_count"};
inline constexpr DiagnosticSpec<Text> kDecodeStepsUnchecked{"decode_steps_unchecked", "model"};
// Evidence of a finding. The prompt is step 0.
inline constexpr DiagnosticSpec<Integer> kFirstDecodeStep{"first_decode_step", "step"};

}  // namespace tensorblame::diagnostics
