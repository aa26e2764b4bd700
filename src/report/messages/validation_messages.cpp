#include "analysis/inputs/diagnostics.h"
#include "graph/diagnostics.h"
#include "report/messages/message_template.h"

namespace tensorblame {
namespace {

using namespace diagnostics;

constexpr MessageTemplate kValidationMessages[] = {
    {kInvalidNode, "The node violates the schema of its operator, so a conforming runtime rejects the model."},
    {kInvalidModel, "{model}: {op_type} \"{node}\" violates the schema of its operator.{violation:+}"},
    {kInvalidModelNotAnalysed, "The invalid model could not be analysed further: {message}"},
    {kRequiredOperandMissing, "The required {direction} {index} is missing."},
    {kExcessOperands, "It has {operand_count} {direction}s, and the maximum is {max_operand_count}."},
    {kOperandTypeMismatch,
     "\"{tensor}\" is {dtype} and \"{other_tensor}\" is {other_dtype}, but they must have the same type."},
    {kOperandTypeNotAllowed, "\"{tensor}\" is {dtype}, but this version of the operator allows only {allowed_dtypes}."},
    {kDeclaredTypeMismatch, "Its output \"{tensor}\" is {dtype}, but the file declares {declared_dtype}."},
    {kAmbiguousInputLayout,
     "The candidate was given input \"{input}\" transposed to {layout}, because it differs from the reference "
     "otherwise. The declared shapes fit both layouts, so the transposition may be a mistake. If it is intended, "
     "export with sizes that show it, or start after it with --from."},
    {kPaddedPositionsExcluded,
     "\"{mask}\" marks {padded_count} of {position_count:#position} as padding, which no real position depends on. The "
     "outputs are compared without them."},
    {kPaddingOnlyDifference, "{op_type} \"{node}\" changes the outputs only at padded positions.{summary:+}"},
    {kLeftPaddingLeaks,
     "These inputs differ only at padded positions, but with padding on the left the candidate's real positions depend "
     "on the padding, and the reference's do not."},
    {kImageRangeMismatch,
     "Image input \"{input}\" maps pixels to the range {image_range:.4g}, but the given inputs have the range "
     "{input_range:.4g}. Correct the image's scale and bias, or pass inputs that are preprocessed images."},
};

}  // namespace

std::span<const MessageTemplate> get_validation_messages() { return kValidationMessages; }

}  // namespace tensorblame
