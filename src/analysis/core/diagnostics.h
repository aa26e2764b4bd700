#pragma once

#include "support/diagnostic_spec.h"

// The diagnostic codes that several analyses share, and those of gates, verdicts and accepted differences.
namespace tensorblame::diagnostics {

// A caught `Unsupported` exception.
inline constexpr DiagnosticSpec<Text> kUnsupported{"unsupported", "message"};
// A caught `UnsupportedAttribute` exception.
inline constexpr DiagnosticSpec<Text, Text, Text> kUnsupportedAttribute{"unsupported_attribute", "message", "op_type",
                                                                        "attribute"};
// The model itself failed on a generated edge-case sample.
inline constexpr DiagnosticSpec<Text> kEdgeCaseSampleSkipped{"edge_case_sample_skipped", "message"};

inline constexpr DiagnosticSpec<Text> kUnexplainedNonfiniteOutput{"unexplained_nonfinite_output", "output"};

// `intermediate` is Headroom::inner. `repeats` is empty or one kRepeatedInOtherNodes.
inline constexpr DiagnosticSpec<Text, Text, Text, Text, Number, Diagnostics> kIntermediateOverflow{
    "intermediate_overflow", "op_type", "node", "intermediate", "dtype", "max_abs_value", "repeats"};
inline constexpr DiagnosticSpec<Integer> kRepeatedInOtherNodes{"repeated_in_other_nodes", "node_count"};

// Gate failures.
inline constexpr DiagnosticSpec<Text, Integer, Integer, Number, Number> kToleranceExceeded{
    "tolerance_exceeded", "output", "mismatch_count", "element_count", "rtol", "atol"};
inline constexpr DiagnosticSpec<Text, Number, Number> kPccBelowMinimum{"pcc_below_minimum", "output", "pcc", "min_pcc"};
inline constexpr DiagnosticSpec<Text> kPccUndefined{"pcc_undefined", "output"};

// Accepted differences. `entry_number` starts at 1.
inline constexpr DiagnosticSpec<Integer, Text> kStaleAcceptance{"stale_acceptance", "entry_number", "reason"};
// `reason` is one of the three codes that follow.
inline constexpr DiagnosticSpec<Text, Text, Diagnostics> kFindingNotAccepted{"finding_not_accepted", "op_type", "node",
                                                                             "reason"};
inline constexpr DiagnosticSpec<Text> kLocationNotAccepted{"location_not_accepted", "node"};
inline constexpr DiagnosticSpec<Integer, Number, Number> kAcceptanceLimitExceeded{
    "acceptance_limit_exceeded", "entry_number", "max_output_error", "output_error"};
inline constexpr DiagnosticSpec<Integer, Number> kAcceptanceLimitUnverified{"acceptance_limit_unverified",
                                                                            "entry_number", "max_output_error"};
// An output differs by more than the accepted findings explain.
inline constexpr DiagnosticSpec<Text, Number, Number> kUnacceptedOutputError{"unaccepted_output_error", "output",
                                                                             "relative_error", "accepted_error"};
inline constexpr DiagnosticSpec<Text, Number> kUnacceptedNonfiniteOutput{"unaccepted_nonfinite_output", "output",
                                                                         "accepted_error"};

}  // namespace tensorblame::diagnostics
