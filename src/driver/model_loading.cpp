#include "driver/model_loading.h"

#include <utility>

#include "analysis/generation/last_logits.h"
#include "analysis/generation/token_limits.h"
#include "analysis/pipelines/diagnostics.h"
#include "driver/checkpoint_recorder.h"
#include "driver/decoder_files.h"
#include "driver/fixed_inputs.h"
#include "driver/format_registry.h"
#include "driver/gguf_recorder.h"
#include "driver/prompt.h"
#include "driver/step_tokens.h"
#include "formats/aten/recording.h"
#include "support/fail.h"

namespace tensorblame::driver {
namespace {

// The reference or the candidate, while it is loaded.
struct ModelSide {
  ModelSide(std::string model_path, const CommandOptions& options) : path(std::move(model_path)) {
    if (!path.empty() && is_checkpoint(path)) recorder = std::make_shared<CheckpointRecorder>(path, options);
  }

  bool is_recorded() const { return recorder || gguf_recorder; }

  // The inputs of a decoder file do not describe those of an encoder-decoder.
  const Graph* graph_or_null() const { return graph && !(decoder && decoder->encoder) ? &*graph : nullptr; }

  std::string path;                              // empty if the command has no reference
  std::shared_ptr<CheckpointRecorder> recorder;  // null unless `path` is a checkpoint
  std::shared_ptr<GgufRecorder> gguf_recorder;   // null unless `path` is a GGUF model
  std::optional<Graph> graph;
  std::optional<StaticDecoder> decoder;  // set if the model may have to be unrolled; `graph` is then its main file
  std::vector<DecoderCall> calls;
  bool has_only_last_logits = false;  // see UnrolledDecoder
};

// A reference is the exact function that a conversion should preserve, so the rounding of its own 16-bit type is
// irrelevant. Two checkpoints run in their own types, so that equal ones are identical.
void record_checkpoints(ModelSide& reference, ModelSide& candidate, const CommandOptions& options,
                        const std::vector<UserInputTensor>& step_inputs) {
  if (reference.recorder)
    reference.graph = reference.recorder->record_model(candidate.graph_or_null(), !candidate.recorder, step_inputs);
  if (candidate.recorder)
    candidate.graph =
        candidate.recorder->record_model(reference.graph_or_null(), !options.precision.empty(), step_inputs);
  if (options.recording_directory.empty()) return;
  const std::filesystem::path directory = options.recording_directory;
  if (reference.recorder) reference.recorder->save_recording(directory / "reference");
  if (candidate.recorder) candidate.recorder->save_recording(directory / (reference.graph ? "candidate" : "model"));
}

void report_unloaded_tensors(const ModelSide& side, Diagnostics& notes) {
  if (side.path.empty()) return;
  const std::filesystem::path directory =
      side.recorder ? side.recorder->get_recording_directory() : std::filesystem::path(side.path);
  if (!aten::is_recording(directory)) return;
  const std::vector<std::string> names = aten::read_unloaded_tensor_names(directory);
  if (!names.empty()) notes.push_back(diagnostics::kTensorsNotLoaded(side.path, names));
}

bool is_generation_graph(const ModelSide& side) { return side.graph && find_token_sequence(*side.graph); }

// Loads the files of each side that is not a checkpoint or a GGUF model.
void load_static_models(ModelSide& reference, ModelSide& candidate, const CommandOptions& options) {
  for (ModelSide* side : {&reference, &candidate}) {
    if (!side->path.empty() && !side->is_recorded() && !is_export_directory(side->path))
      side->graph = load_model(side->path);
  }
  const bool may_unroll = reference.is_recorded() || candidate.is_recorded() || options.has_prompt() ||
                          options.decode_step_count || is_generation_graph(reference) || is_generation_graph(candidate);
  for (ModelSide* side : {&reference, &candidate}) {
    if (side->path.empty() || side->is_recorded() || is_generation_graph(*side)) continue;
    if (may_unroll) side->decoder = load_static_decoder(side->path, side->graph);
    if (!side->graph) side->graph = side->decoder ? side->decoder->prompt_decoder->graph : load_model(side->path);
  }
}

// Returns the inputs of each step if the static decoders determine them, and an empty list if a recording does.
std::vector<UserInputTensor> plan_step_inputs(const ModelSide& reference, const ModelSide& candidate,
                                              const CommandOptions& options, ReportDiagnostics& diagnostics) {
  std::vector<StaticDecoder> decoders;
  for (const ModelSide* side : {&reference, &candidate}) {
    if (side->decoder) decoders.push_back(*side->decoder);
  }
  if (decoders.empty() || is_generation_graph(reference) || is_generation_graph(candidate)) return {};
  if (reference.recorder || candidate.recorder) {
    const StaticDecoder& decoder = decoders.front();
    const bool is_language_model =
        decoder.encoder || is_causal_language_model((reference.recorder ? reference : candidate).path);
    if (!is_language_model || requests_forward_pass(options) || accepts_any_steps(decoder)) return {};
  }
  return select_step_inputs(decoders, options, diagnostics);
}

// Replaces each static decoder with its generation graph, if there are tokens to unroll it for.
void unroll_static_decoders(ModelSide& reference, ModelSide& candidate, const CommandOptions& options,
                            const std::vector<UserInputTensor>& step_inputs, ReportDiagnostics& diagnostics) {
  const ModelSide& recorded_side = is_generation_graph(reference) ? reference : candidate;
  const bool is_recorded = is_generation_graph(recorded_side);
  if (!is_recorded && (step_inputs.empty() || reference.recorder || candidate.recorder)) return;
  const std::vector<UserInputTensor> inputs =
      is_recorded ? list_fixed_inputs(*recorded_side.graph) : add_encoder_inputs(step_inputs, options);
  const UnrollRequest request = make_unroll_request(inputs);
  for (ModelSide* side : {&reference, &candidate}) {
    if (!side->decoder || (is_recorded && is_single_forward_pass(*side->decoder, request))) continue;
    UnrolledDecoder unrolled = unroll_decoder(*side->decoder, request, diagnostics.notes);
    side->has_only_last_logits = unrolled.has_only_last_logits;
    side->graph = std::move(unrolled.graph);
    side->calls = std::move(unrolled.calls);
  }
  if (reference.has_only_last_logits == candidate.has_only_last_logits) return;
  ModelSide& other_side = reference.has_only_last_logits ? candidate : reference;
  if (other_side.graph) select_last_prompt_logits(*other_side.graph);
}

std::optional<TokenSequence> find_generated_tokens(const ModelSide& reference, const ModelSide& candidate) {
  for (const ModelSide* side : {&reference, &candidate}) {
    // The logits of an export may have no position axis, like those of a classifier.
    if (!side->calls.empty()) return read_token_sequence(list_fixed_inputs(*side->graph));
    if (is_generation_graph(*side)) return find_token_sequence(*side->graph);
  }
  return std::nullopt;
}

void reject_first_set_option(const CommandOptions& options,
                             std::initializer_list<std::pair<std::string_view, bool>> flags) {
  for (const auto& [name, is_set] : flags) {
    if (is_set) fail("{}: {} needs a Hugging Face checkpoint; remove it", options.model_path, name);
  }
}

void reject_media_options(const CommandOptions& options) {
  reject_first_set_option(options,
                          {{"--image", !options.image_path.empty()}, {"--audio", !options.audio_path.empty()}});
}

void reject_save_option(const CommandOptions& options) {
  reject_first_set_option(options, {{"--save-recording", !options.recording_directory.empty()}});
}

void reject_prompt_options(const CommandOptions& options) {
  reject_first_set_option(
      options, {{"--prompt", options.has_prompt()}, {"--decode-steps", options.decode_step_count.has_value()}});
}

void start_gguf_recorders(ModelSide& reference, ModelSide& candidate, const CommandOptions& options) {
  using Role = GgufRecorder::Role;
  if (is_gguf_model(reference.path))
    reference.gguf_recorder = std::make_shared<GgufRecorder>(reference.path, options, Role::reference);
  const bool is_checked = reference.path.empty() && options.trace.empty() && options.precision.empty();
  if (is_gguf_model(candidate.path)) {
    candidate.gguf_recorder =
        std::make_shared<GgufRecorder>(candidate.path, options, is_checked ? Role::checked_model : Role::candidate);
  }
}

// A GGUF model runs on the tokens of the other model, if that has any.
void record_gguf_models(ModelSide& reference, ModelSide& candidate, const CommandOptions& options) {
  for (ModelSide* side : {&reference, &candidate}) {
    if (!side->gguf_recorder) continue;
    const bool is_tokenised =
        side == &candidate && options.inputs.empty() &&
        (reference.gguf_recorder ? reference.gguf_recorder->has_tokenised_prompt()
                                 : reference.recorder && !find_tokenizer_directory(reference.path, options).empty());
    side->graph = side->gguf_recorder->record_model(find_generated_tokens(reference, candidate), is_tokenised);
    if (options.recording_directory.empty()) continue;
    const char* name = side == &reference ? "reference" : reference.graph ? "candidate" : "model";
    side->gguf_recorder->save_recording(std::filesystem::path(options.recording_directory) / name);
  }
}

}  // namespace

void reject_recording_options(const CommandOptions& options) {
  reject_media_options(options);
  reject_save_option(options);
  reject_prompt_options(options);
}

LoadedModels load_models(const CommandOptions& options) {
  // The recorders start first, so that their imports run concurrently with each other and with the readers.
  ModelSide reference(options.reference.path, options);
  ModelSide candidate(options.model_path, options);
  const bool has_checkpoint = reference.recorder || candidate.recorder;
  start_gguf_recorders(reference, candidate, options);
  if (!has_checkpoint) reject_media_options(options);
  if (!reference.is_recorded() && !candidate.is_recorded()) reject_save_option(options);
  load_static_models(reference, candidate, options);
  if (!has_checkpoint && (is_generation_graph(reference) || is_generation_graph(candidate)))
    reject_prompt_options(options);
  ReportDiagnostics diagnostics;
  const std::vector<UserInputTensor> step_inputs = plan_step_inputs(reference, candidate, options, diagnostics);
  record_checkpoints(reference, candidate, options, step_inputs);
  for (const ModelSide* side : {&reference, &candidate}) report_unloaded_tensors(*side, diagnostics.notes);
  unroll_static_decoders(reference, candidate, options, step_inputs, diagnostics);
  record_gguf_models(reference, candidate, options);
  std::optional<TokenSequence> tokens = find_generated_tokens(reference, candidate);
  if (!candidate.graph) fail("the path of the model is empty");
  return {std::move(reference.graph), *std::move(candidate.graph), std::move(tokens),
          reference.recorder,         candidate.recorder,          std::move(reference.calls),
          std::move(candidate.calls), std::move(diagnostics),      candidate.gguf_recorder};
}

}  // namespace tensorblame::driver
