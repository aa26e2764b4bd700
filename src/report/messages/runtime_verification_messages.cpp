#include "analysis/runtime_verification/diagnostics.h"
#include "report/messages/message_template.h"

namespace tensorblame {
namespace {

using namespace diagnostics;

constexpr MessageTemplate kRuntimeVerificationMessages[] = {
    {kIncorrectKernel, "{device} differs from the result that this {op_type} computes from the same inputs."},
    {kIncorrectRegion,
     "{device} differs from the result that these {node_count:#node} compute from the same inputs. No tensor between "
     "them was observed."},
    {kUnlocalisedRuntimeFault,
     "{device} has a fault in the {node_count:#node} that end here. Add more of their tensors to the trace to locate "
     "it."},
    {kIncorrectDistribution, "{device} does not have the distribution that this {op_type} specifies."},
    {kFaultMaskedByCapture,
     "The runtime computes this node incorrectly in isolation and in the full model, but correctly when every tensor "
     "is captured."},
    {kFusionFault,
     "A fusion is faulty: the runtime computes these {node_count:#node} correctly in isolation, but incorrectly "
     "together."},
    {kInsufficientRuntimePrecision,
     "{device} has lower precision than the graph declares, most of all at this node, and the model is sensitive to "
     "it."},

    {kRuntimeCrash, "The runtime crashes on {scope}."},
    {kRuntimeTimeout, "The runtime times out on {scope}."},
    {kRuntimeError, "The runtime reports an error on {scope}: {message}"},
    {kRuntimeMessage, "{message}"},
    {kNodeScope, "{op_type} \"{node}\" in isolation"},
    {kSubgraphScope, "a subgraph of {node_count:#node} that contains {op_type} \"{node}\""},
    {kFullModelScope, "the full model, but on none of its subgraphs"},

    {kEstimatedKernelError, "Relative error at this node: about {relative_error:%}."},
    {kKernelError,
     "Relative error at this node: {relative_error:%}. Element {index} is {value:.6g}; expected {expected_value:.6g}."},
    {kNonfiniteKernelError,
     "The output differs by NaN or infinity in {element_count:#element}. Element {index} is {value:.6g}; expected "
     "{expected_value:.6g}."},
    {kDistributionDistance, "The cumulative distributions differ by {distance:%}; sampling explains {limit:%}."},
    {kRoundingBoundRatio, "The error is {ratio:,} times the rounding error bound."},
    {kErrorExtent, "The error is concentrated at {axes: and }."},
    {kAxisIndices, "indices {indices} of axis {axis}"},
    {kAxisIndex, "index {index} of axis {axis}"},
    {kDownstreamFaults, "The runtime also computes {tensor_count:#later tensor} incorrectly."},
    {kUndeclaredFormat, "It computes as {format}."},
    {kRuntimePrecisionOption, "The runtime option {option} disables the narrower arithmetic."},

    {kWrappedResult, "The observed values are reproduced if {node} wraps around instead of saturating to {dtype}."},
    {kSaturatedResult, "The observed values are reproduced if {node} saturates to {dtype} instead of wrapping around."},
    {kFlooredResult, "The observed values are reproduced if {node} rounds its levels down."},
    {kIgnoredAttribute,
     "The observed values are reproduced if {node} ignores {attribute}={value} and uses the default."},
    {kMisreadAttribute,
     "The observed values are reproduced if {node} uses {attribute}={effective_value} instead of {attribute}={value}."},
    {kIgnoredOperand, "The observed values are reproduced if {node} ignores its input {input_index}, \"{operand}\"."},
    {kLostScale, "The observed values are reproduced if {node} uses a scale of 1 instead of \"{operand}\"."},
    {kLostZeroPoint, "The observed values are reproduced if {node} uses a zero point of 0 instead of \"{operand}\"."},
    {kLostChannelParameters,
     "The observed values are reproduced if {node} uses the first element of \"{operand}\" for every channel."},
    {kAssumedBiasScale,
     "The observed values are reproduced if {node} uses the product of the input and weight scales instead of the bias "
     "scale \"{operand}\"."},
    {kOmittedNode, "The observed values are reproduced if {node} is skipped."},
    {kRemedySaturate,
     "The kernel must clamp before it narrows; to avoid the fault, widen the output range or leave this node "
     "unquantised."},
    {kRemedyWrap, "The kernel must keep the low bits; to avoid the fault, compute this node in a wider type."},
    {kRemedyRoundToNearest, "The kernel must round to nearest; to avoid the fault, leave this node unquantised."},
    {kRemedyImplementAttribute,
     "The kernel must implement the declared value; to avoid the fault, express it with other operators."},
    {kRemedyApplyOperand,
     "The kernel must apply this input; to avoid the fault, apply it in a separate node, or fold it into the weights."},
    {kRemedyKeepNode, "The runtime must not remove this node; to avoid the fault, disable the optimisation that does."},

    {kRuntimeNote, "{message}"},
    {kNarrowerFormat, "{device} computes as {format} in {nodes}."},
    {kApproximateKernel,
     "{device} has a relative error of up to {relative_error:%} in {nodes}, consistent with a fast approximation or a "
     "long sum."},
    {kImplementationDefinedResult,
     "{device} has a different result in {nodes}, which the format allows: operands are NaN or tied, the order is "
     "unspecified, or the specification is ambiguous."},
    {kNegligibleRuntimeFault,
     "{op_type} \"{node}\" is computed incorrectly, with no effect on the outputs for these inputs. {evidence}"},
    {kFaultCausedByCapture,
     "{op_type} \"{node}\" is computed incorrectly only when its tensors are captured. {evidence}"},
    {kReproducerNotFound, "No subgraph reproduces the fault in \"{node}\" in isolation, so it has no reproducer."},
    {kUnmatchedTraceTensors,
     "{tensor_count:#tensor} in the trace, such as \"{first_tensor}\", matched no model tensor by name or by value."},
    {kReproducedBySimulation, "A simulation in the declared types reproduces the observed error."},

    {kRuntimeFallback, "{message}"},
    {kCaptureError,
     "The outputs of {node_count:#node}, starting at \"{first_node}\", could not be captured: {message}"},
    {kNodeSimulationError, "{message}"},
    {kUnobservedNodes,
     "No observed tensor depends on {node_count:#node}, starting at \"{first_node}\". Add the model's outputs to the "
     "trace."},
    {kUnexplainedRuntimeError,
     "The runtime's output error is {output_error:%}, which rounding does not explain, but every node and subgraph is "
     "correct in isolation."},

    {kDeviceRuntime, "The runtime"},
    {kDeviceFusingRuntime, "With fusion, the runtime"},
    {kDeviceTrace, "The device"},
    {kDeviceReferenceTrace, "The reference trace"},

    {kFormatBfloat16, "bfloat16"},
    {kFormatFloat16OrTf32, "float16 or TF32"},
    {kFormatInt8Activations, "if its activations were int8"},
    {kFormatInt8Weights, "if its weights were int8"},
    {kFormatInt16Sums, "if its sums of int8 products saturated at 16 bits"},
    {kFormatTruncatedIntegers, "if its integer results were truncated instead of rounded"},

    {kSingleNode, "{op_type} \"{node}\""},
    {kNodeGroup, "{node_count:#node} ({op_types})"},

    {kFindingReproducerTitle, "{op_type} \"{node}\": {summary}{evidence:+}"},
};

}  // namespace

std::span<const MessageTemplate> get_runtime_verification_messages() { return kRuntimeVerificationMessages; }

}  // namespace tensorblame
