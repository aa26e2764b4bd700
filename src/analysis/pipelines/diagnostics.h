#pragma once

#include "support/diagnostic_spec.h"

// The diagnostic codes of the diff, check and compare pipelines.
namespace tensorblame::diagnostics {

// diff
inline constexpr DiagnosticSpec<Text, Integers, Integers> kComparedOutputShapeMismatch{
    "compared_output_shape_mismatch", "output", "shape", "reference_shape"};
// `summary` is the summary that the finding would have.
inline constexpr DiagnosticSpec<Text, Text, Diagnostics> kUnconfirmedFault{"unconfirmed_fault", "op_type", "node",
                                                                           "summary"};
inline constexpr DiagnosticSpec<Text> kCandidateFailsEdgeCaseSample{"candidate_fails_edge_case_sample", "message"};
inline constexpr DiagnosticSpec<Text, Integers> kOutputTransposed{"output_transposed", "output", "axes"};
inline constexpr DiagnosticSpec<Text> kBenignWeightMismatch{"benign_weight_mismatch", "weight"};
inline constexpr DiagnosticSpec<Integer> kCompressedWeights{"compressed_weights", "weight_count"};
inline constexpr DiagnosticSpec<Text, Integer, Integer> kMaskApplied{"mask_applied", "output", "retained_count",
                                                                     "position_count"};
inline constexpr DiagnosticSpec<Integer, Integer> kLayersSelected{"layers_selected", "first", "last"};
inline constexpr DiagnosticSpec<Integer> kLastLayersSelected{"last_layers_selected", "first"};
inline constexpr DiagnosticSpec<Text> kMaskHasNoEffect{"mask_has_no_effect", "output"};
inline constexpr DiagnosticSpec<Text, Integer> kSelectedNodesUnmatched{"selected_nodes_unmatched", "op_type",
                                                                       "node_count"};

// check
inline constexpr DiagnosticSpec<Text> kTraceInputsMissing{"trace_inputs_missing", "trace"};

// compare
inline constexpr DiagnosticSpec<Integers, Integers> kTensorShapeMismatch{"tensor_shape_mismatch", "shape",
                                                                         "expected_shape"};
// `index`, `actual` and `expected` describe the first such element.
inline constexpr DiagnosticSpec<Integer, Integers, Number, Number> kTensorNonfiniteMismatch{
    "tensor_nonfinite_mismatch", "element_count", "index", "actual", "expected"};
inline constexpr DiagnosticSpec<Text, Integer, Text, Integer> kSampleCountMismatch{
    "sample_count_mismatch", "expected_source", "expected_count", "actual_source", "actual_count"};
// `gate` is empty or one kDecidedByGate.
inline constexpr DiagnosticSpec<Integer, Text, Diagnostics> kTensorsExceedRounding{"tensors_exceed_rounding",
                                                                                   "tensor_count", "source", "gate"};
inline constexpr DiagnosticSpec<> kDecidedByGate{"decided_by_gate"};
// `sample` is empty if there is only one sample, and otherwise one kInSample.
inline constexpr DiagnosticSpec<Text, Diagnostics, Text, Integers> kUnmatchedFileTensor{
    "unmatched_file_tensor", "tensor", "sample", "source", "shape"};
inline constexpr DiagnosticSpec<Text, Texts> kFilesOutsideShardIndex{"files_outside_shard_index", "index", "files"};
inline constexpr DiagnosticSpec<Text, Text> kTextArraySkipped{"text_array_skipped", "tensor", "source"};
inline constexpr DiagnosticSpec<Text, Diagnostics, Integer> kNanInBothTensors{"nan_in_both_tensors", "tensor", "sample",
                                                                              "nan_count"};
// `sample_number` starts at 1.
inline constexpr DiagnosticSpec<Integer> kInSample{"in_sample", "sample_number"};

// For checkpoints.
inline constexpr DiagnosticSpec<Text, Texts> kTensorsNotLoaded{"tensors_not_loaded", "model", "tensors"};

// For GGUF models.
inline constexpr DiagnosticSpec<Texts> kGgufSources{"gguf_sources", "sources"};
// `tokens` and `expected_tokens` start at `token_index`, and may be empty.
inline constexpr DiagnosticSpec<Integer, Integers, Integers> kTokenizerMismatch{"tokenizer_mismatch", "token_index",
                                                                                "tokens", "expected_tokens"};
inline constexpr DiagnosticSpec<Number> kUnverifiedFusion{"unverified_fusion", "output_error"};
inline constexpr DiagnosticSpec<Text> kTensorTypeFileUsage{"tensor_type_file_usage", "path"};
// `output_error` is that of the `weight_count` weights that were measured together.
inline constexpr DiagnosticSpec<Text, Integer, Number> kWeightQuantisationCost{"weight_quantisation_cost", "weight",
                                                                               "weight_count", "output_error"};

}  // namespace tensorblame::diagnostics
