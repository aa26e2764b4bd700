#pragma once

#include <filesystem>
#include <memory>
#include <optional>

#include "analysis/generation/unroll.h"
#include "driver/options.h"
#include "graph/generation.h"
#include "graph/graph.h"

// Loads the models of a command, and records those that are programs.
namespace tensorblame::driver {

class CheckpointRecorder;
class GgufRecorder;

struct LoadedModels {
  std::optional<Graph> reference;  // absent for a command with one model
  Graph candidate;
  std::optional<TokenSequence> tokens;  // set if the models are generation graphs
  // Null unless the model is a checkpoint. Each can save its recording.
  std::shared_ptr<const CheckpointRecorder> reference_recorder;
  std::shared_ptr<const CheckpointRecorder> candidate_recorder;
  // Empty unless the model is a static decoder that was unrolled.
  std::vector<DecoderCall> reference_calls;
  std::vector<DecoderCall> candidate_calls;
  ReportDiagnostics diagnostics;                      // of recording and unrolling
  std::shared_ptr<const GgufRecorder> gguf_recorder;  // null unless the candidate is a GGUF model

  const Graph* reference_or_null() const { return reference ? &*reference : nullptr; }
  // The model whose input names and shapes the options refer to.
  const Graph& input_model() const { return reference ? *reference : candidate; }
};

// For models that are not recorded. Throws Error if an option that only a recording uses is set.
void reject_recording_options(const CommandOptions& options);

// Loads `options.model_path` and, if it is set, `options.reference`. `options` must outlive the result.
LoadedModels load_models(const CommandOptions& options);

}  // namespace tensorblame::driver
