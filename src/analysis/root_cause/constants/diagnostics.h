#pragma once

#include "support/diagnostic_spec.h"

namespace tensorblame::diagnostics {

// Findings about rotary embeddings and attention windows. `sources` are operands, or one kOperatorSource.
inline constexpr DiagnosticSpec<Diagnostics, Diagnostics, Diagnostics> kRotaryMismatch{
    "rotary_mismatch", "sources", "parameters", "reference_parameters"};
inline constexpr DiagnosticSpec<Text, Integer, Integer> kWindowAttributeMismatch{
    "window_attribute_mismatch", "attribute", "candidate_value", "reference_window_size"};
inline constexpr DiagnosticSpec<Text> kOperatorSource{"operator_source", "op_type"};

// Sentences that follow the first sentence in a summary.
inline constexpr DiagnosticSpec<Text, Text> kWrongProducerWeights{"wrong_producer_weights", "op_type", "node"};
inline constexpr DiagnosticSpec<Text, Text, Text> kGateOrder{"gate_order", "op_type", "gates", "expected_gates"};
inline constexpr DiagnosticSpec<Integer, Diagnostics> kRequiredRotaryOrder{"required_rotary_order", "head_size",
                                                                           "order"};

// Values of a `difference` field.
inline constexpr DiagnosticSpec<Diagnostics, Integer, Diagnostics, Integer, Integers, Integers> kPermutedBlocks{
    "permuted_blocks", "baseline", "axis", "unit", "block_size", "order", "expected_order"};
inline constexpr DiagnosticSpec<Integer, Integer, Integer, Diagnostics> kRotaryPermutation{
    "rotary_permutation", "axis", "head_size", "head_count", "order"};
inline constexpr DiagnosticSpec<Integer, Integer, Integer> kRotaryHeadSizeMismatch{"rotary_head_size_mismatch", "axis",
                                                                                   "head_size", "expected_head_size"};
inline constexpr DiagnosticSpec<Integers> kMemoryOrderMismatch{"memory_order_mismatch", "axes"};
inline constexpr DiagnosticSpec<Text, Text> kSwappedConstants{"swapped_constants", "reference_tensor", "other_tensor"};
inline constexpr DiagnosticSpec<Diagnostics, Diagnostics> kWindowMismatch{"window_mismatch", "window",
                                                                          "reference_window"};
inline constexpr DiagnosticSpec<> kEqualTensor{"equal_tensor"};
inline constexpr DiagnosticSpec<> kCorrectedBaseline{"corrected_baseline"};

// A part of a weight that merges several reference weights. `last_index` is inclusive.
inline constexpr DiagnosticSpec<Diagnostics, Integer, Integer, Integer, Text> kMergedWeightPart{
    "merged_weight_part", "operand", "axis", "first_index", "last_index", "reference_tensor"};

// Values of a `unit` field.
inline constexpr DiagnosticSpec<> kUnitBlocks{"unit_blocks"};
inline constexpr DiagnosticSpec<> kUnitGates{"unit_gates"};
inline constexpr DiagnosticSpec<> kUnitHeads{"unit_heads"};
inline constexpr DiagnosticSpec<> kUnitExperts{"unit_experts"};

// Values of an `order` field.
inline constexpr DiagnosticSpec<> kHalvesToPairs{"halves_to_pairs"};
inline constexpr DiagnosticSpec<> kPairsToHalves{"pairs_to_halves"};

// Rotary parameters.
inline constexpr DiagnosticSpec<Number> kRotaryBase{"rotary_base", "base"};
inline constexpr DiagnosticSpec<> kRotaryUnscaled{"rotary_unscaled"};
inline constexpr DiagnosticSpec<Number> kRotaryLinearScaling{"rotary_linear_scaling", "divisor"};
inline constexpr DiagnosticSpec<Number, Number> kRotaryFrequencyScaling{"rotary_frequency_scaling", "min_divisor",
                                                                        "max_divisor"};
inline constexpr DiagnosticSpec<Number> kRotaryAmplitude{"rotary_amplitude", "amplitude"};
inline constexpr DiagnosticSpec<> kRotaryInterleaved{"rotary_interleaved"};
inline constexpr DiagnosticSpec<> kRotaryHalves{"rotary_halves"};

// Values of a `window` field.
inline constexpr DiagnosticSpec<Integer> kSlidingWindow{"sliding_window", "window_size"};
inline constexpr DiagnosticSpec<> kNoWindow{"no_window"};

}  // namespace tensorblame::diagnostics
