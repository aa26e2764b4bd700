#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "analysis/inputs/inputs.h"
#include "driver/options.h"
#include "graph/generation.h"
#include "graph/graph.h"
#include "runtime/recorder_process.h"

// The text and the tokens on which language models run.
namespace tensorblame::driver {

inline constexpr uint64_t kDefaultDecodeStepCount = 2;
inline constexpr std::string_view kDecoderTokenInputName = "decoder_input_ids";

// Returns the tensor called `name`, or an empty one.
Tensor find_input_tensor(const std::vector<UserInputTensor>& inputs, std::string_view name);

// Returns the text of --prompt or --prompt-file, or else the built-in text.
std::string read_prompt(const RecordingOptions& options);

// Returns the absolute path of the first directory with tokenizer files among `model_path` and the models of `options`,
// or an empty path. If there is a prompt, the directory that contains a model file counts too. Throws Error if
// one of those files links outside the directory.
std::filesystem::path find_tokenizer_directory(const std::string& model_path, const CommandOptions& options);

// For a Python recorder that needs the packages of the `transformers` extra.
RecorderSpec make_transformers_recorder_spec(const std::string& label, std::vector<std::string_view> python_files,
                                             const RuntimeOptions& options);

// Returns the prompt's tokens for models that are not checkpoints: `input_ids` of --inputs, or else the tokenised
// `read_prompt`. Returns an empty list if there is no `input_ids`, no prompt option and no tokenizer.
std::vector<int64_t> load_prompt_tokens(const CommandOptions& options);

// Returns the name of the decoder's tokens among `inputs`.
std::string_view get_token_input_name(const std::vector<UserInputTensor>& inputs);

// Returns the decoder's tokens among the `inputs` of a generation graph.
TokenSequence read_token_sequence(const std::vector<UserInputTensor>& inputs);

// Returns the decoder's tokens if `model` is a generation graph. An encoder-decoder has them in "decoder_input_ids".
std::optional<TokenSequence> find_token_sequence(const Graph& model);

}  // namespace tensorblame::driver
