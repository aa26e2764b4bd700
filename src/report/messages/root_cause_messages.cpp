#include "analysis/root_cause/diagnostics.h"
#include "report/messages/message_template.h"

namespace tensorblame {
namespace {

using namespace diagnostics;

constexpr MessageTemplate kRootCauseMessages[] = {
    {kAttributeMismatch, "Attribute {attribute} is {candidate_value}; the reference has {reference_value}."},
    {kMissingAttribute, "Attribute {attribute} is not set; the reference has {reference_value}."},
    {kExtraAttribute, "Attribute {attribute} is {candidate_value}; the reference does not set it."},
    {kInferredAttributeMismatch,
     "Attribute {attribute} is {candidate_value}; {expected_value} reproduces the reference result."},
    {kInferredLiteralMismatch,
     "Input {input_index} is {candidate_value}; {expected_value} reproduces the reference result."},
    {kReferenceAttributeMismatch,
     "Reference {reference_op_type} \"{reference_node}\" has {attribute}={reference_value}; the candidate computes it "
     "as if that were {effective_value}."},
    {kReferenceLiteralMismatch,
     "Reference {reference_op_type} \"{reference_node}\" has {reference_value} as input {input_index}; the candidate "
     "computes it as if that were {effective_value}."},
    {kOperatorNotEquivalent,
     "The conversion of reference {reference_op_type} \"{reference_node}\" computes another function. No attribute "
     "value was found that repairs it."},
    {kOpsetSemanticsMismatch, "{op_type} has different semantics in the reference's opset."},
    {kOpTypeMismatch, "The operator is {op_type}; the reference has {reference_op_type}."},
    {kReshapeMismatch, "The node produces shape {shape}; the reference has {reference_shape}."},
    {kSwappedInputs, "Inputs {first_input_index} and {second_input_index} are swapped."},
    {kPermutedInput,
     "Input {input_index} lacks a transposition: permuting its axes by {axes}, not counting those of size 1, "
     "reproduces the reference result."},
    {kExtraNode, "Removing this {op_type} reproduces the reference result."},
    {kExtraOperand, "Input {input_index} is {operand}; removing it reproduces the reference result."},
    {kMissingOperand,
     "Reference {reference_op_type} \"{reference_node}\" has {operand} as input {input_index}; the candidate omits "
     "it."},
    {kLiteralMismatch, "Input {input_index} is {candidate_value}; the reference has {reference_value}."},
    {kWeightMismatch, "Weight {operand} (input {input_index}) {difference}."},
    {kOperandMismatch, "Operand {operand} (input {input_index}) {difference}."},

    {kMissingNode,
     "The reference has {reference_op_type} \"{reference_node}\"{operands} {position}; the candidate does not."},
    {kMissingMask,
     "The reference applies a mask ({reference_op_type} \"{reference_node}\") {position}; the candidate does not."},
    {kNoOpNode, "The node returns its input unchanged; reference {reference_op_type} \"{reference_node}\" does not."},
    {kWrongOperand, "The node reads \"{tensor}\" where the reference reads \"{reference_tensor}\", {detail}."},
    {kUnmatchedRegion, "The graphs diverge here, and no tensor matches up to \"{last_tensor}\"."},
    {kRegionMismatch, "The candidate computes {operators} where the reference computes {reference_operators}."},
    {kMissingOperators, "The candidate has no separate {reference_operators} here; its other operators are the same."},
    {kExtraOperators, "The candidate also computes {operators} here; the other operators are the same."},
    {kOperatorOrderMismatch, "The operators are in the order {operators}; the reference has {reference_operators}."},
    {kWrongTensor,
     "The node produces reference tensor \"{reference_tensor}\" instead of \"{expected_reference_tensor}\"."},
    {kReferenceTensorNotReproduced,
     "These nodes ({operators}) should reproduce reference tensor \"{reference_tensor}\"."},
    {kRegionInputMismatch,
     "{op_type} reads {operand} as input {input_index}, which differs from the reference's {reference_operand}."},
    {kUncomputedOutputMismatch, "This output is a constant or a graph input, and it differs from the reference."},
    {kControlFlowBodyMismatch, "The node has the same inputs as in the reference, so the difference is in its body."},
    {kUnexplainedRegionMismatch, "The same operators produce a different result, and no single edit corrects it."},

    {kResultConsumer, "The result is consumed by {op_type} \"{node}\"."},
    {kResultDifference, "The result {difference}."},
    {kOperandProducer, "That input is computed by {op_type} \"{node}\"."},

    {kDifferingIndices, "In the result, of shape {shape}, only indices {indices} of axis {axis} differ."},
    {kDifferingRange,
     "In the result, of shape {shape}, only indices {first_index} to {last_index} of axis {axis} differ."},
    {kElementExamples, "It differs in {mismatch_count:,} of {element_count:#element}: {examples:; }."},
    {kElementExample, "{inputs:.6g} gives {actual:.6g} instead of {expected:.6g}"},
    {kCandidateNodes, "Candidate: {nodes:, }."},
    {kReferenceNodes, "Reference: {nodes:, }."},
    {kNodeParameters, "{op_type} \"{node}\"{attributes:+}"},
    {kOutputShapeMismatch, "The output has shape {shape}; expected {expected_shape}."},
    {kNonfiniteOutputMismatch, "The output differs by NaN or infinity in {element_count:#element}."},
    {kMaskOutputError, "Maximum absolute error at this node: {max_abs_error}."},
    {kNodeOutputError, "Relative error at this node: {relative_error:%}; maximum absolute error: {max_abs_error}."},
    {kCombinedOutputError, "Output error with this and {other_finding_count:#other finding}: {output_error:%}."},

    {kNegligibleFault,
     "{op_type} \"{node}\" differs, but its output error ({output_error:%}) is within float32 rounding error. "
     "{summary}"},
    {kCancellingQuantisedFaults,
     "Starting at {op_type} \"{node}\", quantised layers have differences that cancel, leaving an output error of "
     "{output_error:%}. The cause may be a rewrite such as equalisation, or a fault. Compare the rewritten model "
     "before it is quantised."},

    {kAllZeros, "is all zeros"},
    {kTransposedTensor, "is the transpose of {baseline}"},
    {kReversedTensor, "is {baseline}, reversed along axis {axis}"},
    {kPermutedTensor, "is {baseline}, permuted along axis {axis}"},
    {kScaledTensor, "is {scale:.6g} times {baseline}"},
    {kOffsetTensor, "is {baseline} plus {offset:.4g}"},
    {kScaledAndOffsetTensor, "is {scale:.4g} times {baseline}, plus {offset:.4g}"},
    {kPerAxisRescaledTensor, "is {baseline} with a scale or offset for each index of axis {axis}"},
    {kOperandShapeMismatch, "should have shape {expected_shape}"},
    {kMisassignedConstant, "equals \"{reference_tensor}\", which the reference uses elsewhere"},
    {kElementMismatch,
     "differs from the reference in {mismatch_count:,} of {element_count:#element}, by up to {max_abs_error}"},
    {kNonfiniteElementMismatch,
     "differs from the reference in {mismatch_count:,} of {element_count:#element}, {nonfinite_count:,} of them NaN or "
     "infinite"},
    {kReferenceBaseline, "the reference tensor"},
    {kExpectedBaseline, "the expected result"},

    {kIntegerScalar, "{value}"},
    {kFloatScalar, "{value:.6g}"},
    {kIntegerList, "{values}"},
    {kFloatList, "{values:.6g}"},
    {kComputedOperand, "\"{name}\""},
    {kConstantOperand, "\"{name}\" {shape}"},

    {kOperatorList, "{op_types}"},
    {kEmptyOperatorList, "nothing"},
    {kAttributeList, "({attributes:, })"},
    {kAttributeValue, "{attribute}={value}"},

    {kOperandList, ", with {operands: and },"},
    {kPositionBefore, "before this {op_type}"},
    {kPositionAfter, "after this {op_type}"},

    {kMissingProducers, "and the candidate lacks the nodes that compute it ({reference_operators})"},
    {kUnusedInCandidate, "which the candidate does not use"},
    {kCandidateEquivalent, "which is \"{tensor}\" in the candidate"},
};

}  // namespace

std::span<const MessageTemplate> get_root_cause_messages() { return kRootCauseMessages; }

}  // namespace tensorblame
