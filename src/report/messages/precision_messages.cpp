#include "analysis/precision/diagnostics.h"
#include "report/messages/message_template.h"

namespace tensorblame {
namespace {

using namespace diagnostics;

constexpr MessageTemplate kPrecisionMessages[] = {
    {kOverflow,
     "{subject} overflows {dtype}: it reaches {max_abs_value}, and the format's maximum is {dtype_max:.5g}."},
    {kUnderflow, "{subject} underflows {dtype}, which loses precision below {dtype_min_normal:.2g}."},
    {kNodeOutput, "The result"},
    {kNodeInput, "Input \"{tensor}\""},
    {kNodeConstant, "Constant \"{tensor}\""},
    {kOverflowCount, "The overflow affects {element_count:#element}."},
    {kUnderflowCount,
     "The underflow affects {element_count:#element}; the tensor's maximum magnitude is {max_abs_value}."},
    {kBenignOverflow,
     "{op_type} \"{node}\" overflows {dtype}, with no significant output error on these inputs.{repeats:+}"},
    {kSaturation, "The node saturates: its input reaches a magnitude of {max_abs_value}."},
    {kSaturationRange, "Its range is {minimum} to {maximum}."},
    {kSaturationCount, "The node clips {element_count:#element}."},
    {kMinorSaturation,
     "{op_type} \"{node}\" saturates: its input reaches a magnitude of {max_abs_value}, and its range is {minimum} to "
     "{maximum}. Calibrate it on inputs like these.{repeats:+}"},
    {kConstantOutOfRange, "Constant \"{tensor}\" is outside the range of {dtype}."},
    {kOutOfRangeValue, "The reference value {expected:.6g} is stored as {actual:.6g}."},
    {kOutOfRangeValues, "The reference values {expected:.6g} are stored as {actual:.6g}."},
    {kErrorAmplification,
     "The node amplifies the rounding error of its inputs, as cancellation between close values does."},
    {kNearTie, "The node's inputs nearly tie, so their rounding changes its discrete result."},
    {kFlippedNearTie,
     "{op_type} \"{node}\" has nearly tied inputs, so rounding changes {flipped_count} of its {element_count:#result}. "
     "Its inputs are accurate, and so are the outputs without this change.{repeats:+}"},
    {kLowTop1Agreement, "Output \"{output}\" has a top-1 agreement of {agreement:%}, counting near-ties as agreeing."},
    {kCoarseQuantiser, "The quantisation step at this node is too coarse, and causes the largest measured error."},
    {kDistributedRoundingError,
     "No single node dominates: the number formats have too little precision for this model. The error increases most "
     "at this node."},
    {kErrorIncrease, "The relative error is {input_error:%} before the node and {output_error:%} after it."},
    {kErrorInHigherPrecision, "Output error with the node and its inputs in higher precision: {output_error:%}."},
    {kExcessiveCompression,
     "The model is compressed too much, and this layer's weight \"{weight}\" causes the largest measured error."},
    {kCompressionContribution, "The layer contributes {fraction:%} of the output error from compression."},
    {kWeightOutlier,
     "An outlier of magnitude {max_abs_value} sets the weight's only scale, while the median channel reaches "
     "{median_channel_maximum}. Quantise this weight per channel, or exclude the layer from quantisation."},
    {kNanInExactMode, "Output \"{output}\" contains NaN even in exact arithmetic. Pass other inputs with --inputs."},
    {kUnexplainedPrecisionError,
     "{model} has an output error of {output_error:%} in its declared types; rounding explains {rounding_error:%}, and "
     "no node explains the remainder."},
    {kFp16Accumulation, "Products of float16 were accumulated sequentially in float16, as requested."},
};

}  // namespace

std::span<const MessageTemplate> get_precision_messages() { return kPrecisionMessages; }

}  // namespace tensorblame
