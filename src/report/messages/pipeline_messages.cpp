#include "analysis/generation/diagnostics.h"
#include "analysis/pipelines/diagnostics.h"
#include "report/messages/message_template.h"

namespace tensorblame {
namespace {

using namespace diagnostics;

constexpr MessageTemplate kPipelineMessages[] = {
    {kComparedOutputShapeMismatch,
     "Output \"{output}\" has shape {shape}; the reference output has shape {reference_shape}."},
    {kUnconfirmedFault, "{op_type} \"{node}\" differs, and its effect on the outputs is unknown.{summary:+}"},
    {kCandidateFailsEdgeCaseSample,
     "The reference runs on an edge-case sample with other sizes, and the candidate fails: {message}"},
    {kOutputTransposed,
     "The channel axis of output \"{output}\" differs between the models, so the reference's was permuted by {axes}."},
    {kBenignWeightMismatch,
     "Weight \"{weight}\" differs from the reference's in some elements, with no significant output error on these "
     "inputs."},
    {kCompressedWeights,
     "The candidate contains a pruned or quantised copy of {weight_count:#weight} of the reference. The resulting "
     "error counts as rounding or precision."},
    {kMaskApplied, "--mask selects {retained_count} of the {position_count} positions of \"{output}\"."},
    {kLayersSelected, "Only layers {first} to {last} were compared, and their results are the outputs."},
    {kLastLayersSelected, "Only the nodes from layer {first} on were compared."},
    {kMaskHasNoEffect, "--mask excludes no position of \"{output}\"."},
    {kSelectedNodesUnmatched,
     "--at skips {node_count:#node} of type {op_type} with no matching tensor in the other model."},
    {kTraceInputsMissing,
     "{trace} does not match the model on generated inputs. Pass the inputs that it was recorded with, using "
     "--inputs."},
    {kTensorShapeMismatch, "The shape is {shape}; expected {expected_shape}."},
    {kTensorNonfiniteMismatch,
     "The tensor differs by NaN or infinity in {element_count:#element}. The first, at {index}, is {actual:g}; "
     "expected {expected:g}."},
    {kSampleCountMismatch,
     "{expected_source} contains {expected_count:#sample}, and {actual_source} contains {actual_count}; the extra "
     "samples were not compared."},
    {kTensorsExceedRounding,
     "The error of {tensor_count:#tensor} is more than the final roundings explain. That may be normal for the model, "
     "which these files do not contain: `tensorblame check MODEL --inputs INPUTS --trace {source}` can verify "
     "it.{gate:+}"},
    {kDecidedByGate, "Your gate determines the exit status."},
    {kUnmatchedFileTensor, "\"{tensor}\"{sample:+} of {source}, with shape {shape}, has no match by name or by shape."},
    {kFilesOutsideShardIndex,
     "Only the shards of {index} were read, not {files:first}. To read another file, pass its path."},
    {kTextArraySkipped, "\"{tensor}\" of {source} contains text, and was not compared."},
    {kNanInBothTensors,
     "\"{tensor}\"{sample:+} contains {nan_count:#NaN} in both files, and NaN values cannot be compared."},
    {kInSample, "in sample {sample_number}"},
    {kTensorsNotLoaded,
     "The model of {model} does not load these tensors of its checkpoint, so they were not checked: {tensors:first}."},
    {kExtraCacheOutputs, "Only the {model} returns these caches, so they were not compared: {outputs:quoted}."},
    {kDecoderOutputsIgnored, "A prompt checks only the logits of {model}, and not these outputs: {outputs:quoted}."},
    {kTokenSequenceAdapted,
     "To fit the inputs of {model}, the tokens run as a prompt of {prompt_length:#token} and "
     "{decode_step_count:#decode step}."},
    {kDecodeStepsUnchecked,
     "{model} does not accept a single token, so no decode step read its cache. To check only the prompt, pass "
     "--decode-steps 0."},
    {kFirstDecodeStep, "It first occurs in decode step {step}."},

    {kGgufSources, "In the GGUF file: {sources}."},
    {kTokenizerMismatch,
     "The GGUF file's tokenizer encodes the prompt differently from token {token_index} on: {tokens}, where the "
     "reference has {expected_tokens}. Both graphs ran on the reference's tokens. Check the tokenizer.ggml keys."},
    {kUnverifiedFusion,
     "Without the evaluation callback, which disables fusion, the logits change by {output_error:%}. A fused kernel "
     "may be wrong, and only the unfused ones were verified."},
    {kTensorTypeFileUsage,
     "To apply the types, quantise the original again with `llama-quantize --tensor-type-file {path}`."},
    {kWeightQuantisationCost,
     "\"{weight}\" is in a group of {weight_count:#weight} whose quantisation alone causes an output error of "
     "{output_error:%}."},
};

}  // namespace

std::span<const MessageTemplate> get_pipeline_messages() { return kPipelineMessages; }

}  // namespace tensorblame
