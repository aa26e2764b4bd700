#pragma once

#include "support/diagnostic_spec.h"

// The diagnostic codes of the search for inputs that expose a difference.
namespace tensorblame::diagnostics {

// Evidence of a finding. `input` describes the input that the search found.
inline constexpr DiagnosticSpec<Text> kNeedsSearchedInput{"needs_searched_input", "input"};

// Notes. `condition` describes the values on which the two nodes differ in isolation. `repeats` is empty or one
// kRepeatedInOtherNodes, and `reason` is one of the two codes that follow.
inline constexpr DiagnosticSpec<Text, Text, Text, Text, Text, Diagnostics, Diagnostics> kUnexposedDifference{
    "unexposed_difference", "op_type", "node", "reference_op_type", "reference_node", "condition", "reason", "repeats"};
inline constexpr DiagnosticSpec<> kNoInputFound{"no_input_found"};
inline constexpr DiagnosticSpec<> kInputsAreFixed{"inputs_are_fixed"};
// `rows` has the first differing rows.
inline constexpr DiagnosticSpec<Text, Integer, Integers, Diagnostics> kUnexposedTableRows{
    "unexposed_table_rows", "weight", "row_count", "rows", "reason"};
// `reason` is one of the two codes that follow.
inline constexpr DiagnosticSpec<Text, Text, Diagnostics, Diagnostics> kUntestedDifference{
    "untested_difference", "op_type", "node", "reason", "repeats"};
inline constexpr DiagnosticSpec<> kRegionTooLarge{"region_too_large"};
inline constexpr DiagnosticSpec<Text> kRegionFails{"region_fails", "message"};
inline constexpr DiagnosticSpec<Text, Diagnostics> kSearchedInputNotChecked{"searched_input_not_checked", "input",
                                                                            "reason"};
inline constexpr DiagnosticSpec<Text> kSearchFailed{"search_failed", "message"};
inline constexpr DiagnosticSpec<Text, Text, Integer> kLengthNotSearched{"length_not_searched", "op_type", "node",
                                                                        "length"};
inline constexpr DiagnosticSpec<Text, Text, Text> kBranchNotTaken{"branch_not_taken", "op_type", "node", "model"};
inline constexpr DiagnosticSpec<Text, Text> kCandidateFailsSearchedInput{"candidate_fails_searched_input", "input",
                                                                         "message"};
inline constexpr DiagnosticSpec<Text, Texts> kUnmatchedInputs{"unmatched_inputs", "model", "inputs"};

}  // namespace tensorblame::diagnostics
