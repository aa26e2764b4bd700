#include "analysis/root_cause/constants/diagnostics.h"
#include "report/messages/message_template.h"

namespace tensorblame {
namespace {

using namespace diagnostics;

constexpr MessageTemplate kConstantMessages[] = {
    {kRotaryMismatch,
     "The rotary embedding from {sources: and } has {parameters:, }; the reference has {reference_parameters:, }."},
    {kWindowAttributeMismatch,
     "Attribute {attribute} is {candidate_value}; the reference's mask has a sliding window of "
     "{reference_window_size:#position}."},
    {kOperatorSource, "the parameters of {op_type}"},

    {kWrongProducerWeights, "Equivalently, {op_type} \"{node}\" computes the operand from wrong weights."},
    {kGateOrder, "The gates are in the order {gates}; {op_type} expects {expected_gates}."},
    {kRequiredRotaryOrder,
     "The candidate's rotary embedding needs the reference's query and key weights permuted {order} within each head "
     "of {head_size}."},

    {kPermutedBlocks,
     "is {baseline} with its {unit} in the order {order} instead of {expected_order} (axis {axis}, block size "
     "{block_size})"},
    {kRotaryPermutation,
     "is the reference tensor with axis {axis} permuted {order} within {head_count:#head} of {head_size} (the rotary "
     "permutation)"},
    {kRotaryHeadSizeMismatch,
     "is the reference tensor with the rotary permutation of axis {axis} for heads of {head_size} instead of "
     "{expected_head_size}"},
    {kMemoryOrderMismatch, "has the reference tensor's elements, stored in the axis order {axes} of its shape"},
    {kSwappedConstants,
     "equals the reference's \"{reference_tensor}\", and its expected values are in \"{other_tensor}\": the weights "
     "are swapped"},
    {kWindowMismatch, "is a mask with {window}; the reference's has {reference_window}"},
    {kEqualTensor, "equals the reference tensor"},
    {kCorrectedBaseline, "the correct tensor"},

    {kMergedWeightPart,
     "{operand}, at indices {first_index} to {last_index} of axis {axis} for the reference's \"{reference_tensor}\""},

    {kUnitBlocks, "blocks"},
    {kUnitGates, "gate blocks"},
    {kUnitHeads, "heads"},
    {kUnitExperts, "experts"},

    {kHalvesToPairs, "from halves to interleaved pairs"},
    {kPairsToHalves, "from interleaved pairs to halves"},

    {kRotaryBase, "rotary base (theta) {base:.9g}"},
    {kRotaryUnscaled, "no frequency scaling"},
    {kRotaryLinearScaling, "frequencies divided by {divisor:.6g}"},
    {kRotaryFrequencyScaling, "frequencies divided by {min_divisor} to {max_divisor}"},
    {kRotaryAmplitude, "attention factor {amplitude:.5g}"},
    {kRotaryInterleaved, "interleaved pairs"},
    {kRotaryHalves, "two halves"},

    {kSlidingWindow, "a sliding window of {window_size:#position}"},
    {kNoWindow, "no window"},
};

}  // namespace

std::span<const MessageTemplate> get_constant_messages() { return kConstantMessages; }

}  // namespace tensorblame
