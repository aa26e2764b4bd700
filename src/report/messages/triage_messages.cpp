#include "analysis/triage/diagnostics.h"
#include "report/messages/message_template.h"

namespace tensorblame {
namespace {

using namespace diagnostics;

constexpr MessageTemplate kTriageMessages[] = {
    {kGroupWrongResult, "{subject:, }"},
    {kGroupCrash, "{subject:, } crashes"},
    {kGroupOutOfMemory, "{subject:, } runs out of memory"},
    {kGroupTimeout, "{subject:, } times out"},
    {kGroupGraphMismatch, "{subject:, } differs from the reference"},
    {kGroupWeightMismatch, "{subject:, } has different weights"},
    {kGroupPrecisionLoss, "{subject:, } loses precision"},
    {kGroupRuntimeError, "{subject:, } causes a runtime error"},
    {kGroupUnlocatedRuntimeError, "Runtime error: {reason}"},
    {kGroupMajorMismatch, "Major mismatch, {subject:, }"},
    {kGroupMinorMismatch, "Minor mismatch, {subject:, }"},
    {kGroupRounding, "Only rounding"},
    {kGroupOperatorRounding, "Only rounding, mostly from {subject:, }"},
    {kGroupLoadError, "Not loaded: {reason}"},
    {kGroupUnchecked, "Not checked: {reason}"},
    {kGroupLabelledUnchecked, "{subject:, }"},
    {kGroupSuspectedCause, "Suspected: {subject:, }"},
    {kGroupUnlocatedMismatch, "Wrong outputs, not located"},
    {kSubjectOperator, "{op_type}"},
    {kSubjectAnyOperator, "Any operator"},
    {kSubjectConditions, "{conditions}"},
    {kSubjectLabel, "{label}"},
    {kSubjectWholeModel, "The whole model"},
    {kGroupExample, "In {model}: {message}"},
    {kRuleFromOutputsOnly,
     "Only outputs were stored. Each of these models has such a node, and no passing model does. --runtime would test "
     "the nodes.{alternatives:+}"},
    {kRuleHasCounterexamples,
     "Passing despite matching these conditions: {nodes}. The failure also depends on sizes, values or adjacent "
     "nodes.{alternatives:+}"},
    {kRuleExcludesPassingNodes, "Passing and not matching these conditions: {nodes}.{alternatives:+}"},
    {kNoPassingNodes, "No passing node was observed.{alternatives:+}"},
    {kNoPassingOperatorNodes, "No passing {op_type} node was observed.{alternatives:+}"},
    {kPassingNodes, "{node_count:#node}"},
    {kPassingOperatorNode, "1 {op_type} node"},
    {kPassingOperatorNodes, "{node_count:,} {op_type} nodes"},
    {kAlternativeConditions, "Alternative conditions: {conditions:; }."},
    {kLabelOperatorCombination, "{op_type} with {other_op_types}"},
    {kLabelReference, "The reference"},
    {kLabelReferenceOperator, "{op_type} in the reference"},
    {kLabelUnknownCause, "cause unknown"},
    {kLabelMissingOperator, "Not checked: tensorblame does not implement {op_type}"},
    {kLabelUnsupportedNode, "Not checked: {message}"},
    {kLabelSuspectStoredOutputs, "The stored expected outputs may be wrong"},
    {kLabelWholeAnalysis, "The whole check"},
    {kLabelLoggedStage, "The stage {stage}"},
    {kStoredOutputsMatch, "The stored expected outputs have the same values."},
    {kStoredOutputsDiffer, "The outputs differ from the stored expected outputs."},
    {kStoredOutputsMismatch,
     "The outputs agree with tensorblame's, but the stored expected outputs do not. {evidence}"},
    {kStoredOutputsSkipped, "The stored expected outputs were skipped: {message}"},
    {kVerdictFromStoredOutputs, "The verdict is based on the stored expected outputs."},
    {kFindingMatchesStoredOutputs, "{summary}"},
    {kNoComparableOutputs, "No output could be compared."},
    {kLogLineOnly, "Only a log line is available. Finding the cause requires the model."},
    {kRunArtifactsMissing, "The run produced no outputs, or the model to check them against is missing."},
    {kAnalysisAborted, "{message}"},
    {kAnalysisCrash, "tensorblame itself terminated: {message}"},
    {kAnalysisOutOfMemory, "tensorblame ran out of memory"},
    {kAnalysisTimeout, "no result within {timeout_seconds:g} s (--model-timeout)"},
    {kDaskWorkersTerminated, "Every Dask worker that ran this model terminated."},
    {kLoggedStageTimeout, "{stage}: timed out"},
    {kLoggedStageCrash, "{stage}: crashed"},
    {kReproducerNotWritten, "No reproducer was written: {message}"},
    {kResultsFromLogLines,
     "Log lines report how many elements match, but not why. In a minor mismatch, at least 99% match. To find causes, "
     "specify the model directory, with the stored outputs or with --runtime."},
    {kCachedResults, "Unchanged, and reused from {store}: {result_count:#result}. --rerun runs all models again."},
};

}  // namespace

std::span<const MessageTemplate> get_triage_messages() { return kTriageMessages; }

}  // namespace tensorblame
