#include "analysis/mixed_precision/diagnostics.h"
#include "report/messages/message_template.h"

namespace tensorblame {
namespace {

using namespace diagnostics;

constexpr MessageTemplate kMixedPrecisionMessages[] = {
    {kRegionOverflow, "{tensor} overflows {dtype}: it reaches {max_abs_value}."},
    {kRegionUnderflow, "{tensor} underflows {dtype}: it is at most {max_abs_value}."},
    {kRegionRoundingError, "{tensor} is sensitive to rounding to {dtype}."},
    {kRegionQuantisationError, "{tensor} is sensitive to quantisation."},
    {kRegionQuantisedOperands, "{op_type} \"{node}\" is sensitive to the quantisation of its operands."},
    {kRegionSaturation,
     "{tensor} saturates: its range is {minimum} to {maximum}, and its quantiser's is {quantiser_minimum} to "
     "{quantiser_maximum}."},
    {kRegionLowHeadroom, "The region reaches {max_abs_value}, which leaves too little headroom."},
    {kComputedTensor, "The output of {op_type} \"{node}\""},
    {kConstantTensor, "The constant \"{name}\""},
    {kInputTensor, "The input \"{name}\""},
    {kExcludedSubgraphs, "they contain subgraphs"},
    {kExcludedFunctionBody, "they are inside functions"},
    {kExcludedListOperands, "they operate on lists"},
    {kExcludedQuantised, "they are quantised"},
    {kExcludedIndexComputation, "they compute indices or sizes"},
    {kExcludedByFormat, "{message}"},
    {kLowHeadroomTensors,
     "Values in {tensor_count:#tensor} approach or exceed the limit of {dtype}, with no effect on these inputs: "
     "\"{tensor}\" reaches {max_abs_value}. --headroom {safe_headroom} also keeps them in float32."},
    {kGraphsDifferBeyondPrecision,
     "The two graphs differ in more than precision. `tensorblame diff` locates the difference."},
    {kQuantiserNotRemovable,
     "The quantisation of {op_type} \"{node}\" cannot be removed. Quantise the model again in the QDQ format of ONNX."},
    {kNodesRemainLowPrecision, "Nodes such as {op_type} \"{node}\" stay in {dtype}, since {reason}."},
    {kFindingAfterCorrection, "A finding remains at {op_type} \"{node}\". {summary}"},
    {kCorrectionUnverified, "The corrected model could not be verified. {reason}"},
    {kFewValidationSamples,
     "A quantiser that is accurate on these inputs may saturate on others. More samples reduce that risk."},
    {kAugmentedSamplesInfeasible, "On rolled and mirrored copies of the images, no set of nodes meets the budget."},
    {kAugmentedSamplesPassed,
     "The repair was also validated on {sample_count} rolled and mirrored copies of the images."},
    {kAugmentedSamplesAdded,
     "The repair was also validated on {sample_count} rolled and mirrored copies of the images. {added_count} of them "
     "required more high-precision nodes and were added to the samples."},
    {kSimulatedConversion, "This is a simulation, with {node_count:#node} converted to {dtype}."},
    {kNodeBodyNotConverted, "The body of {op_type} \"{node}\" was not converted from float32."},
};

}  // namespace

std::span<const MessageTemplate> get_mixed_precision_messages() { return kMixedPrecisionMessages; }

}  // namespace tensorblame
