#include "analysis/activation_matching/diagnostics.h"
#include "report/messages/message_template.h"

namespace tensorblame {
namespace {

using namespace diagnostics;

constexpr MessageTemplate kActivationMatchingMessages[] = {
    {kUnmatchedQuantisedWeights,
     "No reference weight was found for {weight_count:#quantised weight}, starting with \"{first_weight}\". A fault in "
     "those layers that is smaller than their quantisation error is not detected."},
    {kOutputNotComputed, "Output \"{output}\" could not be computed."},
    {kUnmatchedReferenceOutput,
     "Reference output \"{output}\" matches no candidate output. Select the outputs to compare with --to."},
    {kUnmatchedCandidateOutput,
     "Candidate output \"{output}\" matches no reference output. Select the outputs to compare with --to."},
    {kReorderedOutputs,
     "Outputs \"{first_output}\" and \"{second_output}\" match reference outputs \"{first_reference_output}\" and "
     "\"{second_reference_output}\", which are in the opposite order."},
    {kSwappedOutputs,
     "Outputs \"{first_output}\" and \"{second_output}\" match reference outputs \"{first_reference_output}\" and "
     "\"{second_reference_output}\", which are in the opposite order. If that is intended, pair them with --to A=B."},
};

}  // namespace

std::span<const MessageTemplate> get_activation_matching_messages() { return kActivationMatchingMessages; }

}  // namespace tensorblame
