#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "analysis/runtime_verification/runtime_check_options.h"
#include "driver/options.h"
#include "formats/ggml/lowering.h"
#include "graph/generation.h"
#include "runtime/recorder_process.h"

// GGUF files as models: see docs/gguf.md.
namespace tensorblame::driver {

// Returns whether `path` resolves to a GGUF file or to a saved recording of one.
bool is_gguf_model(const std::string& path);

// Returns whether `path` is named like a part of a split GGUF model other than the first.
bool is_later_gguf_part(const std::filesystem::path& path);

// The reproducer of a GGUF model is its recording, so this moves --repro to --save-recording for such a model.
CommandOptions redirect_gguf_reproducer(CommandOptions options);

class GgufRecorder {
 public:
  enum class Role : uint8_t { reference, candidate, checked_model };

  // Reads the model and, unless it is a saved recording, starts the subprocess. `options` must outlive this object.
  GgufRecorder(const std::string& path, const CommandOptions& options, Role role);

  // Runs the model once on `tokens`, or on the prompt of the options, and ends the subprocess. With `is_tokenised`,
  // `tokens` are another tokenizer's encoding of that prompt.
  Graph record_model(const std::optional<TokenSequence>& tokens, bool is_tokenised);

  // Copies the recording and the GGUF files to the new directory `path`, which is then a model.
  void save_recording(const std::filesystem::path& path) const;

  bool is_checked() const { return role_ == Role::checked_model; }
  // Returns whether the model has just run on its own encoding of the prompt.
  bool has_tokenised_prompt() const { return process_ && recording_.prompt_tokens; }

  // Returns the results of the nodes as llama.cpp computed them. Throws Error if they were not recorded.
  Trace get_trace() const;

  // Adds the GGUF tensors and keys of each finding, and any difference in the tokens or from fusion. `graph` is the
  // result of `record_model`.
  void complete_report(const Graph& graph, Report& report) const;

 private:
  void request_recording(const std::optional<TokenSequence>& tokens, bool is_tokenised);
  double measure_fusion_effect() const;

  std::string path_;
  const CommandOptions& options_;
  Role role_;
  std::filesystem::path recording_directory_;
  ggml::GgufModel model_;
  std::optional<RecorderProcess> process_;
  std::vector<std::string> library_paths_;  // of the build that made the recording; empty for a saved one
  ggml::Recording recording_;
  std::vector<NamedTensor> results_;
};

}  // namespace tensorblame::driver
