#include "driver/prompt.h"

#include <algorithm>
#include <nlohmann/json.hpp>
#include <utility>

#include "driver/configuration_files.h"
#include "driver/fixed_inputs.h"
#include "driver/inputs.h"
#include "io/input_file.h"
#include "kernels/convert.h"
#include "support/fail.h"

namespace tensorblame::driver {
namespace {

constexpr std::string_view kDefaultPrompt =
    "The harbour was quiet at 6 a.m., so the first ferry of the day left on time";

bool has_tokenizer_files(const std::filesystem::path& directory) {
  return std::ranges::any_of(
      std::initializer_list<std::string_view>{"tokenizer.json", "tokenizer.model", "spiece.model",
                                              "sentencepiece.bpe.model", "vocab.json", "vocab.txt"},
      [&](std::string_view name) { return path_exists(directory / name); });
}

}  // namespace

Tensor find_input_tensor(const std::vector<UserInputTensor>& inputs, std::string_view name) {
  const auto input = std::ranges::find(inputs, name, &UserInputTensor::name);
  return input == inputs.end() ? Tensor() : input->tensor;
}

std::string read_prompt(const RecordingOptions& options) {
  if (options.prompt_path.empty()) return options.prompt.empty() ? std::string(kDefaultPrompt) : options.prompt;
  const TextFile file = open_text_file(options.prompt_path);
  if (file.text.empty()) fail("{}: the prompt is empty; write at least one token", file.name);
  return std::string(file.text);
}

std::filesystem::path find_tokenizer_directory(const std::string& model_path, const CommandOptions& options) {
  for (const std::string& path : {model_path, options.reference.path, options.model_path}) {
    if (path.empty()) continue;
    std::filesystem::path directory = std::filesystem::absolute(path);
    if (options.has_prompt() && !is_directory_path(directory)) directory = directory.parent_path();
    if (!has_tokenizer_files(directory)) continue;
    validate_configuration_links(directory);
    return directory;
  }
  return {};
}

RecorderSpec make_transformers_recorder_spec(const std::string& label, std::vector<std::string_view> python_files,
                                             const RuntimeOptions& options) {
  return {.label = label,
          .python_files = std::move(python_files),
          .packages = "torch 'transformers>=5' pillow",
          .python = options.python,
          .timeout = std::chrono::duration<double>(options.timeout_seconds)};
}

std::vector<int64_t> load_prompt_tokens(const CommandOptions& options) {
  const InputRequest request = make_input_request(options, Graph{.source = options.model_path});
  if (const Tensor ids = find_input_tensor(get_only_sample(request, options.model_path), kTokenInputName)) {
    if (options.has_prompt()) fail("--prompt and --inputs both supply {}; remove one", kTokenInputName);
    if (is_float(ids.type()) || ids.rank() == 0 || ids.count() == 0 || ids.count() != ids.size(-1)) {
      fail("{} must be one sequence of integers, got {} {}", kTokenInputName, get_dtype_name(ids.type()),
           to_string(ids.shape()));
    }
    return to_ints(ids);
  }
  const std::filesystem::path directory = find_tokenizer_directory({}, options);
  if (directory.empty() && !options.has_prompt()) return {};
  if (directory.empty()) {
    fail(
        "{}: --prompt needs a tokenizer, and no model's directory has one; copy tokenizer.json there, or pass {} with "
        "--inputs",
        options.model_path, kTokenInputName);
  }
  RecorderProcess tokenizer(make_transformers_recorder_spec(directory, {"tokenizer_recorder.py"}, options),
                            {{"directory", directory.string()}, {"trust_remote_code", options.trust_remote_code}});
  auto ids = tokenizer.send_request({{"prompt", read_prompt(options)}}).at("ids").get<std::vector<int64_t>>();
  if (ids.empty()) fail("{}: the tokenizer gives no token for the prompt; pass a longer one", directory.string());
  return ids;
}

std::string_view get_token_input_name(const std::vector<UserInputTensor>& inputs) {
  return find_input_tensor(inputs, kDecoderTokenInputName) ? kDecoderTokenInputName : kTokenInputName;
}

TokenSequence read_token_sequence(const std::vector<UserInputTensor>& inputs) {
  const std::string_view name = get_token_input_name(inputs);
  TokenSequence tokens{.prompt = to_ints(find_input_tensor(inputs, name))};
  while (const Tensor token = find_input_tensor(inputs, get_step_name(name, std::ssize(tokens.continuation) + 1)))
    tokens.continuation.push_back(to_int(token));
  return tokens;
}

std::optional<TokenSequence> find_token_sequence(const Graph& model) {
  const std::vector<UserInputTensor> inputs = list_fixed_inputs(model);
  const std::string_view name = get_token_input_name(inputs);
  const Tensor prompt = find_input_tensor(inputs, name);
  const auto has_token_logits = [&](ValueId id) {
    const ValueInfo& output = model.values[id];
    return output.name == kLogitsOutputName && (!output.shape || output.shape->size() == 3);
  };
  // A forward pass over padded or batched tokens has its mask or positions as inputs.
  const bool is_forward_pass = name == kTokenInputName && (find_input_tensor(inputs, "attention_mask") ||
                                                           find_input_tensor(inputs, "position_ids"));
  if (!prompt || prompt.rank() != 2 || prompt.size(0) != 1 || is_forward_pass ||
      std::ranges::none_of(model.outputs, has_token_logits))
    return std::nullopt;
  return read_token_sequence(inputs);
}

}  // namespace tensorblame::driver
