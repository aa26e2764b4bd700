#pragma once

#include "support/diagnostic_spec.h"

// The diagnostic codes for nodes that violate the schema of their operator.
namespace tensorblame::diagnostics {

// The summary of a finding. Its evidence is one violation.
inline constexpr DiagnosticSpec<> kInvalidNode{"invalid_node"};
// An invalid node that is not a finding. `violation` is one violation.
inline constexpr DiagnosticSpec<Text, Text, Text, Diagnostics> kInvalidModel{"invalid_model", "model", "op_type",
                                                                             "node", "violation"};
inline constexpr DiagnosticSpec<Text> kInvalidModelNotAnalysed{"invalid_model_not_analysed", "message"};

// Violations. `direction` is "input" or "output", and `index` starts at 0.
inline constexpr DiagnosticSpec<Text, Integer> kRequiredOperandMissing{"required_operand_missing", "direction",
                                                                       "index"};
inline constexpr DiagnosticSpec<Text, Integer, Integer> kExcessOperands{"excess_operands", "direction", "operand_count",
                                                                        "max_operand_count"};
inline constexpr DiagnosticSpec<Text, Text, Text, Text> kOperandTypeMismatch{"operand_type_mismatch", "tensor", "dtype",
                                                                             "other_tensor", "other_dtype"};
inline constexpr DiagnosticSpec<Text, Text, Texts> kOperandTypeNotAllowed{"operand_type_not_allowed", "tensor", "dtype",
                                                                          "allowed_dtypes"};
inline constexpr DiagnosticSpec<Text, Text, Text> kDeclaredTypeMismatch{"declared_type_mismatch", "tensor", "dtype",
                                                                        "declared_dtype"};

}  // namespace tensorblame::diagnostics
