#pragma once

#include "support/diagnostic_spec.h"

namespace tensorblame::diagnostics {

inline constexpr DiagnosticSpec<Text, Integer> kUnmatchedQuantisedWeights{"unmatched_quantised_weights", "first_weight",
                                                                          "weight_count"};
inline constexpr DiagnosticSpec<Text> kOutputNotComputed{"output_not_computed", "output"};
inline constexpr DiagnosticSpec<Text> kUnmatchedReferenceOutput{"unmatched_reference_output", "output"};
inline constexpr DiagnosticSpec<Text> kUnmatchedCandidateOutput{"unmatched_candidate_output", "output"};
inline constexpr DiagnosticSpec<Text, Text, Text, Text> kReorderedOutputs{
    "reordered_outputs", "first_output", "second_output", "first_reference_output", "second_reference_output"};
inline constexpr DiagnosticSpec<Text, Text, Text, Text> kSwappedOutputs{
    "swapped_outputs", "first_output", "second_output", "first_reference_output", "second_reference_output"};

}  // namespace tensorblame::diagnostics
