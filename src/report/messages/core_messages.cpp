#include "analysis/core/diagnostics.h"
#include "report/messages/message_template.h"

namespace tensorblame {
namespace {

using namespace diagnostics;

constexpr MessageTemplate kCoreMessages[] = {
    {kUnsupported, "{message}"},
    {kUnsupportedAttribute, "{message}"},
    {kEdgeCaseSampleSkipped, "An edge-case sample with other sizes was skipped: {message}"},
    {kUnexplainedNonfiniteOutput, "Output \"{output}\" differs by NaN or infinity, and no node explains that."},
    {kIntermediateOverflow,
     "The {intermediate} inside {op_type} \"{node}\" reach {max_abs_value}, outside the range of {dtype}. The "
     "simulation computes them in a wider type; a device that computes them in {dtype} overflows.{repeats:+}"},
    {kRepeatedInOtherNodes, "The same applies to {node_count:#other node}."},
    {kToleranceExceeded,
     "\"{output}\" has {mismatch_count:,} of {element_count:#element} outside rtol {rtol:g}, atol {atol:g}."},
    {kPccBelowMinimum, "\"{output}\" has a PCC of {pcc:.6f}, below {min_pcc:g}."},
    {kPccUndefined, "\"{output}\" has no PCC: it is constant or not finite."},
    {kStaleAcceptance, "Entry {entry_number} matches no finding: {reason}"},
    {kFindingNotAccepted, "The finding at {op_type} \"{node}\" is not accepted: {reason}."},
    {kLocationNotAccepted, "no entry matches its location at \"{node}\""},
    {kAcceptanceLimitExceeded,
     "entry {entry_number} allows an output error (max_damage) of {max_output_error:%}, and the finding causes "
     "{output_error:%}"},
    {kAcceptanceLimitUnverified,
     "entry {entry_number} allows an output error (max_damage) of {max_output_error:%}, and the finding was not "
     "measured in isolation"},
    {kUnacceptedOutputError,
     "Output \"{output}\" differs by {relative_error:%}, which is more than the accepted findings explain "
     "({accepted_error:%})."},
    {kUnacceptedNonfiniteOutput,
     "Output \"{output}\" differs by NaN or infinity, which is more than the accepted findings explain "
     "({accepted_error:%})."},
};

}  // namespace

std::span<const MessageTemplate> get_core_messages() { return kCoreMessages; }

}  // namespace tensorblame
