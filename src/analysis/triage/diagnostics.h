#pragma once

#include "support/diagnostic_spec.h"

// The diagnostic codes of suites. A `label`, `reason` or `message` field may hold the rendered text of a stored record.
namespace tensorblame::diagnostics {

// The title of a group.
inline constexpr DiagnosticSpec<Diagnostics> kGroupWrongResult{"group_wrong_result", "subject"};
inline constexpr DiagnosticSpec<Diagnostics> kGroupCrash{"group_crash", "subject"};
inline constexpr DiagnosticSpec<Diagnostics> kGroupOutOfMemory{"group_out_of_memory", "subject"};
inline constexpr DiagnosticSpec<Diagnostics> kGroupTimeout{"group_timeout", "subject"};
inline constexpr DiagnosticSpec<Diagnostics> kGroupGraphMismatch{"group_graph_mismatch", "subject"};
inline constexpr DiagnosticSpec<Diagnostics> kGroupWeightMismatch{"group_weight_mismatch", "subject"};
inline constexpr DiagnosticSpec<Diagnostics> kGroupPrecisionLoss{"group_precision_loss", "subject"};
inline constexpr DiagnosticSpec<Diagnostics> kGroupRuntimeError{"group_runtime_error", "subject"};
inline constexpr DiagnosticSpec<Text> kGroupUnlocatedRuntimeError{"group_unlocated_runtime_error", "reason"};
inline constexpr DiagnosticSpec<Diagnostics> kGroupMajorMismatch{"group_major_mismatch", "subject"};
inline constexpr DiagnosticSpec<Diagnostics> kGroupMinorMismatch{"group_minor_mismatch", "subject"};
inline constexpr DiagnosticSpec<> kGroupRounding{"group_rounding"};
inline constexpr DiagnosticSpec<Diagnostics> kGroupOperatorRounding{"group_operator_rounding", "subject"};
inline constexpr DiagnosticSpec<Text> kGroupLoadError{"group_load_error", "reason"};
inline constexpr DiagnosticSpec<Text> kGroupUnchecked{"group_unchecked", "reason"};
inline constexpr DiagnosticSpec<Diagnostics> kGroupLabelledUnchecked{"group_labelled_unchecked", "subject"};
inline constexpr DiagnosticSpec<Diagnostics> kGroupSuspectedCause{"group_suspected_cause", "subject"};
inline constexpr DiagnosticSpec<> kGroupUnlocatedMismatch{"group_unlocated_mismatch"};

// The parts of the `subject` of a title.
inline constexpr DiagnosticSpec<Text> kSubjectOperator{"subject_operator", "op_type"};
inline constexpr DiagnosticSpec<> kSubjectAnyOperator{"subject_any_operator"};
inline constexpr DiagnosticSpec<Texts> kSubjectConditions{"subject_conditions", "conditions"};
inline constexpr DiagnosticSpec<Text> kSubjectLabel{"subject_label", "label"};
inline constexpr DiagnosticSpec<> kSubjectWholeModel{"subject_whole_model"};

// The evidence of a group. `nodes` is one of the kPassing codes. `alternatives` is empty or one
// kAlternativeConditions, whose `conditions` are kSubjectConditions.
inline constexpr DiagnosticSpec<Text, Text> kGroupExample{"group_example", "model", "message"};
inline constexpr DiagnosticSpec<Diagnostics> kRuleFromOutputsOnly{"rule_from_outputs_only", "alternatives"};
inline constexpr DiagnosticSpec<Diagnostics, Diagnostics> kRuleHasCounterexamples{"rule_has_counterexamples", "nodes",
                                                                                  "alternatives"};
inline constexpr DiagnosticSpec<Diagnostics, Diagnostics> kRuleExcludesPassingNodes{"rule_excludes_passing_nodes",
                                                                                    "nodes", "alternatives"};
inline constexpr DiagnosticSpec<Diagnostics> kNoPassingNodes{"no_passing_nodes", "alternatives"};
inline constexpr DiagnosticSpec<Text, Diagnostics> kNoPassingOperatorNodes{"no_passing_operator_nodes", "op_type",
                                                                           "alternatives"};
inline constexpr DiagnosticSpec<Integer> kPassingNodes{"passing_nodes", "node_count"};
inline constexpr DiagnosticSpec<Text> kPassingOperatorNode{"passing_operator_node", "op_type"};
inline constexpr DiagnosticSpec<Text, Integer> kPassingOperatorNodes{"passing_operator_nodes", "op_type", "node_count"};
inline constexpr DiagnosticSpec<Diagnostics> kAlternativeConditions{"alternative_conditions", "conditions"};

// The label of a failure record.
inline constexpr DiagnosticSpec<Text, Texts> kLabelOperatorCombination{"label_operator_combination", "op_type",
                                                                       "other_op_types"};
inline constexpr DiagnosticSpec<> kLabelReference{"label_reference"};
inline constexpr DiagnosticSpec<Text> kLabelReferenceOperator{"label_reference_operator", "op_type"};
inline constexpr DiagnosticSpec<> kLabelUnknownCause{"label_unknown_cause"};
inline constexpr DiagnosticSpec<Text> kLabelMissingOperator{"label_missing_operator", "op_type"};
inline constexpr DiagnosticSpec<Text> kLabelUnsupportedNode{"label_unsupported_node", "message"};
inline constexpr DiagnosticSpec<> kLabelSuspectStoredOutputs{"label_suspect_stored_outputs"};
inline constexpr DiagnosticSpec<> kLabelWholeAnalysis{"label_whole_analysis"};
inline constexpr DiagnosticSpec<Text> kLabelLoggedStage{"label_logged_stage", "stage"};

// The notes and unchecked items of one model, and the message of a failure record.
inline constexpr DiagnosticSpec<> kStoredOutputsMatch{"stored_outputs_match"};
inline constexpr DiagnosticSpec<> kStoredOutputsDiffer{"stored_outputs_differ"};
inline constexpr DiagnosticSpec<Diagnostics> kStoredOutputsMismatch{"stored_outputs_suspect", "evidence"};
inline constexpr DiagnosticSpec<Text> kStoredOutputsSkipped{"stored_outputs_skipped", "message"};
inline constexpr DiagnosticSpec<> kVerdictFromStoredOutputs{"verdict_from_stored_outputs"};
inline constexpr DiagnosticSpec<Diagnostics> kFindingMatchesStoredOutputs{"finding_matches_stored_outputs", "summary"};
inline constexpr DiagnosticSpec<> kNoComparableOutputs{"no_comparable_outputs"};
inline constexpr DiagnosticSpec<> kLogLineOnly{"log_line_only"};
inline constexpr DiagnosticSpec<> kRunArtifactsMissing{"run_artifacts_missing"};
inline constexpr DiagnosticSpec<Text> kAnalysisAborted{"analysis_aborted", "message"};
inline constexpr DiagnosticSpec<Text> kAnalysisCrash{"analysis_crash", "message"};
inline constexpr DiagnosticSpec<> kAnalysisOutOfMemory{"analysis_out_of_memory"};
inline constexpr DiagnosticSpec<Number> kAnalysisTimeout{"analysis_timeout", "timeout_seconds"};
inline constexpr DiagnosticSpec<> kDaskWorkersTerminated{"dask_workers_terminated"};
inline constexpr DiagnosticSpec<Text> kLoggedStageTimeout{"logged_stage_timeout", "stage"};
inline constexpr DiagnosticSpec<Text> kLoggedStageCrash{"logged_stage_crash", "stage"};
inline constexpr DiagnosticSpec<Text> kReproducerNotWritten{"reproducer_not_written", "message"};

// The notes of a suite.
inline constexpr DiagnosticSpec<> kResultsFromLogLines{"results_from_log_lines"};
inline constexpr DiagnosticSpec<Text, Integer> kCachedResults{"cached_results", "store", "result_count"};

}  // namespace tensorblame::diagnostics
