#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "analysis/inputs/inputs.h"
#include "driver/options.h"
#include "graph/graph.h"
#include "runtime/recorder_process.h"

// Hugging Face checkpoints as models: see docs/llm.md.
namespace tensorblame::driver {

// Returns whether `path` is a directory with config.json and weights under transformers' file names.
bool is_checkpoint(const std::filesystem::path& path);

// Returns whether the checkpoint in `directory` was saved from a decoder-only language model.
bool is_causal_language_model(const std::filesystem::path& directory);

class CheckpointRecorder {
 public:
  // Validates the weight files and starts the subprocess, which imports the model's code concurrently with the caller.
  // `options` must outlive this object.
  CheckpointRecorder(const std::string& path, const CommandOptions& options);

  // Runs the model once and ends the subprocess. `other` is the model to compare with, or null. If its inputs are
  // fixed, the checkpoint runs on them; otherwise it selects the head, the outputs and the input sizes. With
  // `is_widened`, a 16-bit checkpoint computes in float32. `step_inputs`, if not empty, are the tokens of each step.
  Graph record_model(const Graph* other, bool is_widened, const std::vector<UserInputTensor>& step_inputs);

  // The directory that `record_model` writes.
  std::filesystem::path get_recording_directory() const;

  // Copies the recording and its weights to the new directory `path`, which is then a model.
  void save_recording(const std::filesystem::path& path) const;

 private:
  std::string path_;
  const CommandOptions& options_;
  std::vector<std::string> weight_files_;
  RecorderProcess process_;
};

}  // namespace tensorblame::driver
