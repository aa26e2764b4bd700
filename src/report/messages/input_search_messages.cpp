#include "analysis/input_search/diagnostics.h"
#include "report/messages/message_template.h"

namespace tensorblame {
namespace {

using namespace diagnostics;

constexpr MessageTemplate kInputSearchMessages[] = {
    {kNeedsSearchedInput, "The given samples do not expose this; it needs {input}. --save-inputs writes that input."},
    {kUnexposedDifference,
     "{op_type} \"{node}\" differs from reference {reference_op_type} \"{reference_node}\" for {condition}. "
     "{reason}{repeats:+}"},
    {kNoInputFound, "No input that was tried makes that significant at the outputs."},
    {kInputsAreFixed, "A recording is valid only for its own inputs: record one that reaches this difference."},
    {kUnexposedTableRows,
     "Weight \"{weight}\" differs from the reference's in {row_count:#row} that the samples do not select, starting "
     "with {rows}. {reason}"},
    {kUntestedDifference,
     "The models compute {op_type} \"{node}\" differently, and that was tested only on the samples. "
     "{reason}{repeats:+}"},
    {kRegionTooLarge, "The region is too large to run in isolation."},
    {kRegionFails, "The region cannot run on other values: {message}."},
    {kSearchedInputNotChecked, "The models could not be compared on {input}: {reason}"},
    {kSearchFailed, "A part of the search for other inputs failed, so differences may remain untested: {message}"},
    {kLengthNotSearched,
     "Only one model has the constant {length} in its computation of {op_type} \"{node}\", so the models may differ "
     "on longer inputs. Those are too large for the search: pass one with --shape."},
    {kBranchNotTaken,
     "No input that was tried takes the other branch of {op_type} \"{node}\" in {model}, so that branch was not "
     "compared."},
    {kCandidateFailsSearchedInput, "The reference runs on {input}, and the candidate fails: {message}"},
    {kUnmatchedInputs,
     "Only {model} takes {inputs:quoted}. The verdict holds only for the values that were used there."},
};

}  // namespace

std::span<const MessageTemplate> get_input_search_messages() { return kInputSearchMessages; }

}  // namespace tensorblame
