#include "analysis/operator_tests/diagnostics.h"
#include "report/messages/message_template.h"

namespace tensorblame {
namespace {

using namespace diagnostics;

constexpr MessageTemplate kOperatorTestMessages[] = {
    {kOperatorOutputIndex, "Output {output_index}:"},
    {kOperatorImplementationDefined,
     "The result differs where it is implementation-defined: NaN or tied operands, unspecified order, or an ambiguous "
     "specification."},
    {kOperatorNarrowerFormat, "The runtime computes as {format}."},
    {kOperatorMatchesNarrowerFormat,
     "The result is correct for the narrower format that the runtime uses for other operators."},
    {kOperatorApproximation, "Relative error {relative_error:%}, consistent with a fast approximation or a long sum."},
    {kOperatorOverflow, "The output overflows {dtype} in {element_count:#element}, with values up to {max_abs_value}."},
    {kOperatorUnderflow,
     "The output underflows {dtype} in {element_count:#element}; relative error {relative_error:%}."},
    {kOperatorBias, "Measured on the concatenated outputs for {run_count} sets of operands."},
    {kOperatorRuntimeError, "The runtime reports an error: {message}"},
    {kOperatorCrash, "The runtime crashes: {message}"},
    {kOperatorTimeout, "The runtime times out: {message}"},
    {kOperatorOutputNotTensor, "The runtime's output is not a tensor."},
    {kOperatorExactOutputNan, "The exact output is all NaN for these operands."},
    {kOperatorExactOutputUnavailable, "The exact output cannot be computed: {message}."},
    {kOperatorOperandUnavailable, "An operand is a list, or the output of a node that could not be run."},
    {kTableRowNotRunnable, "The row cannot be run: {message}."},
    {kTableRowOutOfMemory, "The row cannot be run: out of memory."},
    {kTableRowAssumption, "{message}"},
    {kOperatorSignature, "{op_type}({arguments}):"},
    {kFirstSampleOnly, "Only the first input sample was used."},
    {kPlaceholderOperands,
     "{op_type} \"{node}\" is not supported, so the operands of downstream nodes are not the model's real "
     "activations."},
    {kCompilationStatusUnavailable, "Every Status is Unknown: {message}"},
    {kWholeModelRunFailed, "The whole model does not run: {message}"},
    {kAllSignaturesUseFallback, "Every variation fell back: {message}"},
    {kNoOperatorSignatures, "There is no operator to run."},
    {kTableIncomplete, "{message}"},
};

}  // namespace

std::span<const MessageTemplate> get_operator_test_messages() { return kOperatorTestMessages; }

}  // namespace tensorblame
