#pragma once

#include "support/diagnostic_spec.h"

// The diagnostic codes of `fix` and of simulated conversions.
namespace tensorblame::diagnostics {

// The reason for a high-precision region. `tensor` is one of the three codes at the end of this block.
inline constexpr DiagnosticSpec<Diagnostics, Text, Number> kRegionOverflow{"region_overflow", "tensor", "dtype",
                                                                           "max_abs_value"};
inline constexpr DiagnosticSpec<Diagnostics, Text, Number> kRegionUnderflow{"region_underflow", "tensor", "dtype",
                                                                            "max_abs_value"};
inline constexpr DiagnosticSpec<Diagnostics, Text> kRegionRoundingError{"region_rounding_error", "tensor", "dtype"};
inline constexpr DiagnosticSpec<Diagnostics> kRegionQuantisationError{"region_quantisation_error", "tensor"};
inline constexpr DiagnosticSpec<Text, Text> kRegionQuantisedOperands{"region_quantised_operands", "op_type", "node"};
inline constexpr DiagnosticSpec<Diagnostics, Number, Number, Number, Number> kRegionSaturation{
    "region_saturation", "tensor", "minimum", "maximum", "quantiser_minimum", "quantiser_maximum"};
inline constexpr DiagnosticSpec<Number> kRegionLowHeadroom{"region_low_headroom", "max_abs_value"};
inline constexpr DiagnosticSpec<Text, Text> kComputedTensor{"computed_tensor", "op_type", "node"};
inline constexpr DiagnosticSpec<Text> kConstantTensor{"constant_tensor", "name"};
inline constexpr DiagnosticSpec<Text> kInputTensor{"input_tensor", "name"};

// The reason why nodes are excluded from conversion. The text of each is a clause.
inline constexpr DiagnosticSpec<> kExcludedSubgraphs{"excluded_subgraphs"};
inline constexpr DiagnosticSpec<> kExcludedFunctionBody{"excluded_function_body"};
inline constexpr DiagnosticSpec<> kExcludedListOperands{"excluded_list_operands"};
inline constexpr DiagnosticSpec<> kExcludedQuantised{"excluded_quantised"};
inline constexpr DiagnosticSpec<> kExcludedIndexComputation{"excluded_index_computation"};
inline constexpr DiagnosticSpec<Text> kExcludedByFormat{"excluded_by_format", "message"};

// Notes of `fix`.
inline constexpr DiagnosticSpec<Text, Integer, Text, Number, Number> kLowHeadroomTensors{
    "low_headroom_tensors", "dtype", "tensor_count", "tensor", "max_abs_value", "safe_headroom"};
inline constexpr DiagnosticSpec<> kGraphsDifferBeyondPrecision{"graphs_differ_beyond_precision"};
inline constexpr DiagnosticSpec<Text, Text> kQuantiserNotRemovable{"quantiser_not_removable", "op_type", "node"};
inline constexpr DiagnosticSpec<Text, Text, Text, Diagnostics> kNodesRemainLowPrecision{
    "nodes_remain_low_precision", "op_type", "node", "dtype", "reason"};
inline constexpr DiagnosticSpec<Text, Text, Diagnostics> kFindingAfterCorrection{"finding_after_correction", "op_type",
                                                                                 "node", "summary"};
inline constexpr DiagnosticSpec<Diagnostics> kCorrectionUnverified{"correction_unverified", "reason"};
inline constexpr DiagnosticSpec<> kFewValidationSamples{"few_validation_samples"};
inline constexpr DiagnosticSpec<> kAugmentedSamplesInfeasible{"augmented_samples_infeasible"};
inline constexpr DiagnosticSpec<Integer> kAugmentedSamplesPassed{"augmented_samples_passed", "sample_count"};
inline constexpr DiagnosticSpec<Integer, Integer> kAugmentedSamplesAdded{"augmented_samples_added", "sample_count",
                                                                         "added_count"};

// A note and an unchecked item of a simulated conversion.
inline constexpr DiagnosticSpec<Integer, Text> kSimulatedConversion{"simulated_conversion", "node_count", "dtype"};
inline constexpr DiagnosticSpec<Text, Text> kNodeBodyNotConverted{"node_body_not_converted", "op_type", "node"};

}  // namespace tensorblame::diagnostics
