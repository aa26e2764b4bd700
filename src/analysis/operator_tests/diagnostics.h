#pragma once

#include "support/diagnostic_spec.h"

// The diagnostic codes of operator tests.
namespace tensorblame::diagnostics {

// The detail of one signature.
inline constexpr DiagnosticSpec<Integer> kOperatorOutputIndex{"operator_output_index", "output_index"};
inline constexpr DiagnosticSpec<> kOperatorImplementationDefined{"operator_implementation_defined"};
inline constexpr DiagnosticSpec<Diagnostics> kOperatorNarrowerFormat{"operator_narrower_format", "format"};
inline constexpr DiagnosticSpec<> kOperatorMatchesNarrowerFormat{"operator_matches_narrower_format"};
inline constexpr DiagnosticSpec<Number> kOperatorApproximation{"operator_approximation", "relative_error"};
inline constexpr DiagnosticSpec<Text, Integer, Number> kOperatorOverflow{"operator_overflow", "dtype", "element_count",
                                                                         "max_abs_value"};
inline constexpr DiagnosticSpec<Text, Integer, Number> kOperatorUnderflow{"operator_underflow", "dtype",
                                                                          "element_count", "relative_error"};
inline constexpr DiagnosticSpec<Integer> kOperatorBias{"operator_bias", "run_count"};
inline constexpr DiagnosticSpec<Text> kOperatorRuntimeError{"operator_runtime_error", "message"};
inline constexpr DiagnosticSpec<Text> kOperatorCrash{"operator_crash", "message"};
inline constexpr DiagnosticSpec<Text> kOperatorTimeout{"operator_timeout", "message"};
inline constexpr DiagnosticSpec<> kOperatorOutputNotTensor{"operator_output_not_tensor"};
inline constexpr DiagnosticSpec<> kOperatorExactOutputNan{"operator_exact_output_nan"};
inline constexpr DiagnosticSpec<Text> kOperatorExactOutputUnavailable{"operator_exact_output_unavailable", "message"};
inline constexpr DiagnosticSpec<> kOperatorOperandUnavailable{"operator_operand_unavailable"};
inline constexpr DiagnosticSpec<Text> kTableRowNotRunnable{"table_row_not_runnable", "message"};
inline constexpr DiagnosticSpec<> kTableRowOutOfMemory{"table_row_out_of_memory"};
inline constexpr DiagnosticSpec<Text> kTableRowAssumption{"table_row_assumption", "message"};

// The first part of the title of a reproducer.
inline constexpr DiagnosticSpec<Text, Texts> kOperatorSignature{"operator_signature", "op_type", "arguments"};

// Notes.
inline constexpr DiagnosticSpec<> kFirstSampleOnly{"first_sample_only"};
inline constexpr DiagnosticSpec<Text, Text> kPlaceholderOperands{"placeholder_operands", "op_type", "node"};
inline constexpr DiagnosticSpec<Text> kCompilationStatusUnavailable{"compilation_status_unavailable", "message"};

// Unchecked items.
inline constexpr DiagnosticSpec<Text> kWholeModelRunFailed{"whole_model_run_failed", "message"};
inline constexpr DiagnosticSpec<Text> kAllSignaturesUseFallback{"all_signatures_fell_back", "message"};
inline constexpr DiagnosticSpec<> kNoOperatorSignatures{"no_operator_signatures"};
inline constexpr DiagnosticSpec<Text> kTableIncomplete{"table_incomplete", "message"};

}  // namespace tensorblame::diagnostics
