#pragma once

#include "support/diagnostic_spec.h"

// The diagnostic codes of the precision analysis.
namespace tensorblame::diagnostics {

// The `subject` of kOverflow and kUnderflow is the tensor that is out of range: one of the three codes that follow.
// `find_range_errors` sets kNodeOutput. A caller that attributes an inserted conversion to its consumer replaces it:
//
//   set_range_subject(finding, kNodeInput(name));  // in range_events.h; has no effect on other findings
inline constexpr DiagnosticSpec<Diagnostics, Text, Number, Number> kOverflow{"overflow", "subject", "dtype",
                                                                             "max_abs_value", "dtype_max"};
inline constexpr DiagnosticSpec<Diagnostics, Text, Number> kUnderflow{"underflow", "subject", "dtype",
                                                                      "dtype_min_normal"};
inline constexpr DiagnosticSpec<> kNodeOutput{"node_output"};
inline constexpr DiagnosticSpec<Text> kNodeInput{"node_input", "tensor"};
inline constexpr DiagnosticSpec<Text> kNodeConstant{"node_constant", "tensor"};

inline constexpr DiagnosticSpec<Integer> kOverflowCount{"overflow_count", "element_count"};
inline constexpr DiagnosticSpec<Integer, Number> kUnderflowCount{"underflow_count", "element_count", "max_abs_value"};
// `repeats` is empty or one kRepeatedInOtherNodes.
inline constexpr DiagnosticSpec<Text, Text, Text, Diagnostics> kBenignOverflow{"benign_overflow", "op_type", "node",
                                                                               "dtype", "repeats"};

inline constexpr DiagnosticSpec<Number> kSaturation{"saturation", "max_abs_value"};
inline constexpr DiagnosticSpec<Number, Number> kSaturationRange{"saturation_range", "minimum", "maximum"};
inline constexpr DiagnosticSpec<Integer> kSaturationCount{"saturation_count", "element_count"};
// A note. `repeats` is empty or one kRepeatedInOtherNodes.
inline constexpr DiagnosticSpec<Text, Text, Number, Number, Number, Diagnostics> kMinorSaturation{
    "minor_saturation", "op_type", "node", "max_abs_value", "minimum", "maximum", "repeats"};

inline constexpr DiagnosticSpec<Text, Text> kConstantOutOfRange{"constant_out_of_range", "tensor", "dtype"};
inline constexpr DiagnosticSpec<Number, Number> kOutOfRangeValue{"out_of_range_value", "expected", "actual"};
inline constexpr DiagnosticSpec<Numbers, Numbers> kOutOfRangeValues{"out_of_range_values", "expected", "actual"};

inline constexpr DiagnosticSpec<> kErrorAmplification{"error_amplification"};
inline constexpr DiagnosticSpec<> kNearTie{"near_tie"};
// A note. `repeats` is empty or one kRepeatedInOtherNodes.
inline constexpr DiagnosticSpec<Text, Text, Integer, Integer, Diagnostics> kFlippedNearTie{
    "flipped_near_tie", "op_type", "node", "flipped_count", "element_count", "repeats"};
inline constexpr DiagnosticSpec<Text, Number> kLowTop1Agreement{"low_top1_agreement", "output", "agreement"};
inline constexpr DiagnosticSpec<> kCoarseQuantiser{"coarse_quantiser"};
inline constexpr DiagnosticSpec<> kDistributedRoundingError{"distributed_rounding_error"};
inline constexpr DiagnosticSpec<Number, Number> kErrorIncrease{"error_increase", "input_error", "output_error"};
inline constexpr DiagnosticSpec<Number> kErrorInHigherPrecision{"error_in_higher_precision", "output_error"};

inline constexpr DiagnosticSpec<Text> kExcessiveCompression{"excessive_compression", "weight"};
inline constexpr DiagnosticSpec<Number> kCompressionContribution{"compression_contribution", "fraction"};
inline constexpr DiagnosticSpec<Number, Number> kWeightOutlier{"weight_outlier", "max_abs_value",
                                                               "median_channel_maximum"};

inline constexpr DiagnosticSpec<Text> kNanInExactMode{"nan_in_exact_mode", "output"};
inline constexpr DiagnosticSpec<Text, Number, Number> kUnexplainedPrecisionError{"unexplained_precision_error", "model",
                                                                                 "output_error", "rounding_error"};
inline constexpr DiagnosticSpec<> kFp16Accumulation{"fp16_accumulation"};

}  // namespace tensorblame::diagnostics
