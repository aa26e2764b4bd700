#pragma once

#include "support/diagnostic_spec.h"

namespace tensorblame::diagnostics {

// Findings that a single edit corrects.
inline constexpr DiagnosticSpec<Text, Text, Text> kAttributeMismatch{"attribute_mismatch", "attribute",
                                                                     "candidate_value", "reference_value"};
inline constexpr DiagnosticSpec<Text, Text> kMissingAttribute{"missing_attribute", "attribute", "reference_value"};
inline constexpr DiagnosticSpec<Text, Text> kExtraAttribute{"extra_attribute", "attribute", "candidate_value"};
inline constexpr DiagnosticSpec<Text, Text, Text> kInferredAttributeMismatch{"inferred_attribute_mismatch", "attribute",
                                                                             "candidate_value", "expected_value"};
inline constexpr DiagnosticSpec<Integer, Diagnostics, Diagnostics> kInferredLiteralMismatch{
    "inferred_literal_mismatch", "input_index", "candidate_value", "expected_value"};
inline constexpr DiagnosticSpec<Text, Text, Text, Text, Text> kReferenceAttributeMismatch{
    "reference_attribute_mismatch",
    "reference_op_type",
    "reference_node",
    "attribute",
    "reference_value",
    "effective_value"};
inline constexpr DiagnosticSpec<Text, Text, Integer, Text, Text> kReferenceLiteralMismatch{"reference_literal_mismatch",
                                                                                           "reference_op_type",
                                                                                           "reference_node",
                                                                                           "input_index",
                                                                                           "reference_value",
                                                                                           "effective_value"};
inline constexpr DiagnosticSpec<Text, Text> kOperatorNotEquivalent{"operator_not_equivalent", "reference_op_type",
                                                                   "reference_node"};
inline constexpr DiagnosticSpec<Text> kOpsetSemanticsMismatch{"opset_semantics_mismatch", "op_type"};
inline constexpr DiagnosticSpec<Text, Text> kOpTypeMismatch{"op_type_mismatch", "op_type", "reference_op_type"};
inline constexpr DiagnosticSpec<Integers, Integers> kReshapeMismatch{"reshape_mismatch", "shape", "reference_shape"};
inline constexpr DiagnosticSpec<Integer, Integer> kSwappedInputs{"swapped_inputs", "first_input_index",
                                                                 "second_input_index"};
inline constexpr DiagnosticSpec<Integer, Integers> kPermutedInput{"permuted_input", "input_index", "axes"};
inline constexpr DiagnosticSpec<Text> kExtraNode{"extra_node", "op_type"};
inline constexpr DiagnosticSpec<Integer, Diagnostics> kExtraOperand{"extra_operand", "input_index", "operand"};
inline constexpr DiagnosticSpec<Text, Text, Integer, Diagnostics> kMissingOperand{
    "missing_operand", "reference_op_type", "reference_node", "input_index", "operand"};
inline constexpr DiagnosticSpec<Integer, Diagnostics, Diagnostics> kLiteralMismatch{
    "literal_mismatch", "input_index", "candidate_value", "reference_value"};
inline constexpr DiagnosticSpec<Integer, Diagnostics, Diagnostics> kWeightMismatch{"weight_mismatch", "input_index",
                                                                                   "operand", "difference"};
inline constexpr DiagnosticSpec<Integer, Diagnostics, Diagnostics> kOperandMismatch{"operand_mismatch", "input_index",
                                                                                    "operand", "difference"};

// Findings about missing nodes, wrong connections and regions.
inline constexpr DiagnosticSpec<Text, Text, Diagnostics, Diagnostics> kMissingNode{
    "missing_node", "reference_op_type", "reference_node", "operands", "position"};
inline constexpr DiagnosticSpec<Text, Text, Diagnostics> kMissingMask{"missing_mask", "reference_op_type",
                                                                      "reference_node", "position"};
inline constexpr DiagnosticSpec<Text, Text> kNoOpNode{"no_op_node", "reference_op_type", "reference_node"};
inline constexpr DiagnosticSpec<Text, Text, Diagnostics> kWrongOperand{"wrong_operand", "tensor", "reference_tensor",
                                                                       "detail"};
inline constexpr DiagnosticSpec<Text> kUnmatchedRegion{"unmatched_region", "last_tensor"};
inline constexpr DiagnosticSpec<Diagnostics, Diagnostics> kRegionMismatch{"region_mismatch", "operators",
                                                                          "reference_operators"};
inline constexpr DiagnosticSpec<Diagnostics> kMissingOperators{"missing_operators", "reference_operators"};
inline constexpr DiagnosticSpec<Diagnostics> kExtraOperators{"extra_operators", "operators"};
inline constexpr DiagnosticSpec<Diagnostics, Diagnostics> kOperatorOrderMismatch{"operator_order_mismatch", "operators",
                                                                                 "reference_operators"};
inline constexpr DiagnosticSpec<Text, Text> kWrongTensor{"wrong_tensor", "reference_tensor",
                                                         "expected_reference_tensor"};
inline constexpr DiagnosticSpec<Diagnostics, Text> kReferenceTensorNotReproduced{"reference_tensor_not_reproduced",
                                                                                 "operators", "reference_tensor"};
inline constexpr DiagnosticSpec<Text, Text, Integer, Diagnostics, Diagnostics> kRegionInputMismatch{
    "region_input_mismatch", "op_type", "node", "input_index", "operand", "reference_operand"};
inline constexpr DiagnosticSpec<> kUncomputedOutputMismatch{"uncomputed_output_mismatch"};
inline constexpr DiagnosticSpec<> kControlFlowBodyMismatch{"control_flow_body_mismatch"};
inline constexpr DiagnosticSpec<> kUnexplainedRegionMismatch{"unexplained_region_mismatch"};

// Sentences that follow the first sentence in a summary.
inline constexpr DiagnosticSpec<Text, Text> kResultConsumer{"result_consumer", "op_type", "node"};
inline constexpr DiagnosticSpec<Diagnostics> kResultDifference{"result_difference", "difference"};
inline constexpr DiagnosticSpec<Text, Text> kOperandProducer{"operand_producer", "op_type", "node"};

// Evidence.
inline constexpr DiagnosticSpec<Integers, Integer, Integers> kDifferingIndices{"differing_indices", "shape", "axis",
                                                                               "indices"};
inline constexpr DiagnosticSpec<Integers, Integer, Integer, Integer> kDifferingRange{"differing_range", "shape", "axis",
                                                                                     "first_index", "last_index"};
inline constexpr DiagnosticSpec<Integer, Integer, Diagnostics> kElementExamples{"element_examples", "mismatch_count",
                                                                                "element_count", "examples"};
inline constexpr DiagnosticSpec<Numbers, Number, Number> kElementExample{"element_example", "inputs", "actual",
                                                                         "expected"};
inline constexpr DiagnosticSpec<Diagnostics> kCandidateNodes{"candidate_nodes", "nodes"};
inline constexpr DiagnosticSpec<Diagnostics> kReferenceNodes{"reference_nodes", "nodes"};
inline constexpr DiagnosticSpec<Text, Text, Diagnostics> kNodeParameters{"node_parameters", "op_type", "node",
                                                                         "attributes"};
inline constexpr DiagnosticSpec<Integers, Integers> kOutputShapeMismatch{"output_shape_mismatch", "shape",
                                                                         "expected_shape"};
inline constexpr DiagnosticSpec<Integer> kNonfiniteOutputMismatch{"nonfinite_output_mismatch", "element_count"};
inline constexpr DiagnosticSpec<Number> kMaskOutputError{"mask_output_error", "max_abs_error"};
inline constexpr DiagnosticSpec<Number, Number> kNodeOutputError{"node_output_error", "max_abs_error",
                                                                 "relative_error"};
inline constexpr DiagnosticSpec<Integer, Number> kCombinedOutputError{"combined_output_error", "other_finding_count",
                                                                      "output_error"};

// Notes and unchecked items.
inline constexpr DiagnosticSpec<Text, Text, Number, Diagnostics> kNegligibleFault{"negligible_fault", "op_type", "node",
                                                                                  "output_error", "summary"};
inline constexpr DiagnosticSpec<Text, Text, Number> kCancellingQuantisedFaults{"cancelling_quantised_faults", "op_type",
                                                                               "node", "output_error"};

// Values of a `difference` field. `baseline` is kReferenceBaseline or kExpectedBaseline.
inline constexpr DiagnosticSpec<> kAllZeros{"all_zeros"};
inline constexpr DiagnosticSpec<Diagnostics> kTransposedTensor{"transposed_tensor", "baseline"};
inline constexpr DiagnosticSpec<Diagnostics, Integer> kReversedTensor{"reversed_tensor", "baseline", "axis"};
inline constexpr DiagnosticSpec<Diagnostics, Integer> kPermutedTensor{"permuted_tensor", "baseline", "axis"};
inline constexpr DiagnosticSpec<Diagnostics, Number> kScaledTensor{"scaled_tensor", "baseline", "scale"};
inline constexpr DiagnosticSpec<Diagnostics, Number> kOffsetTensor{"offset_tensor", "baseline", "offset"};
inline constexpr DiagnosticSpec<Diagnostics, Number, Number> kScaledAndOffsetTensor{"scaled_and_offset_tensor",
                                                                                    "baseline", "scale", "offset"};
inline constexpr DiagnosticSpec<Diagnostics, Integer> kPerAxisRescaledTensor{"per_axis_rescaled_tensor", "baseline",
                                                                             "axis"};
inline constexpr DiagnosticSpec<Integers> kOperandShapeMismatch{"operand_shape_mismatch", "expected_shape"};
inline constexpr DiagnosticSpec<Text> kMisassignedConstant{"misassigned_constant", "reference_tensor"};
inline constexpr DiagnosticSpec<Integer, Integer, Number> kElementMismatch{"element_mismatch", "mismatch_count",
                                                                           "element_count", "max_abs_error"};
inline constexpr DiagnosticSpec<Integer, Integer, Integer> kNonfiniteElementMismatch{
    "nonfinite_element_mismatch", "mismatch_count", "element_count", "nonfinite_count"};
inline constexpr DiagnosticSpec<> kReferenceBaseline{"reference_baseline"};
inline constexpr DiagnosticSpec<> kExpectedBaseline{"expected_baseline"};

// Operands and their values.
inline constexpr DiagnosticSpec<Integer> kIntegerScalar{"integer_scalar", "value"};
inline constexpr DiagnosticSpec<Number> kFloatScalar{"float_scalar", "value"};
inline constexpr DiagnosticSpec<Integers> kIntegerList{"integer_list", "values"};
inline constexpr DiagnosticSpec<Numbers> kFloatList{"float_list", "values"};
inline constexpr DiagnosticSpec<Text> kComputedOperand{"computed_operand", "name"};
inline constexpr DiagnosticSpec<Text, Integers> kConstantOperand{"constant_operand", "name", "shape"};

// Lists of operators.
inline constexpr DiagnosticSpec<Texts> kOperatorList{"operator_list", "op_types"};
inline constexpr DiagnosticSpec<> kEmptyOperatorList{"empty_operator_list"};
inline constexpr DiagnosticSpec<Diagnostics> kAttributeList{"attribute_list", "attributes"};
inline constexpr DiagnosticSpec<Text, Text> kAttributeValue{"attribute_value", "attribute", "value"};

// Clauses of kMissingNode and kMissingMask. `op_type` is "output" for a graph output, as in Finding::op_type.
inline constexpr DiagnosticSpec<Diagnostics> kOperandList{"operand_list", "operands"};
inline constexpr DiagnosticSpec<Text> kPositionBefore{"position_before", "op_type"};
inline constexpr DiagnosticSpec<Text> kPositionAfter{"position_after", "op_type"};

// Values of the `detail` field of kWrongOperand.
inline constexpr DiagnosticSpec<Diagnostics> kMissingProducers{"missing_producers", "reference_operators"};
inline constexpr DiagnosticSpec<> kUnusedInCandidate{"unused_in_candidate"};
inline constexpr DiagnosticSpec<Text> kCandidateEquivalent{"candidate_equivalent", "tensor"};

}  // namespace tensorblame::diagnostics
