#include "driver/checkpoint_recorder.h"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "analysis/generation/decoder_interface.h"
#include "driver/configuration_files.h"
#include "driver/decoder_files.h"
#include "driver/fixed_inputs.h"
#include "driver/inputs.h"
#include "driver/new_directory.h"
#include "driver/prompt.h"
#include "formats/aten/operators.h"
#include "formats/aten/recording.h"
#include "io/external_data_path.h"
#include "io/input_file.h"
#include "io/sharded_checkpoint.h"
#include "support/fail.h"
#include "support/vector_utils.h"

namespace tensorblame::driver {
namespace {

constexpr std::string_view kCheckpointConfigFile = "config.json";
constexpr std::string_view kCheckpointWeightsFile = "model.safetensors";
constexpr std::string_view kCheckpointIndexFile = "model.safetensors.index.json";

// Also parses each file, so that the recorder reads only valid headers.
std::vector<std::string> list_checkpoint_weight_files(const std::filesystem::path& directory) {
  validate_configuration_links(directory);  // the links of config.json or the index determine where weights may be
  if (path_exists(directory / kCheckpointWeightsFile)) {
    std::string path;
    try {
      path = resolve_external_data_path(directory / kCheckpointConfigFile, kCheckpointWeightsFile);
    } catch (const Error& error) {
      fail("{}: {}", directory.string(), error.what());
    }
    load_samples(directory / kCheckpointWeightsFile, TensorRole::inputs);
    return {path};
  }
  if (!path_exists(directory / kCheckpointIndexFile)) {
    fail("{}: the weights are pickled, and are never loaded; convert them to safetensors with save_pretrained",
         directory.string());
  }
  const Paths shards = list_shards(directory / kCheckpointIndexFile);
  for (const std::filesystem::path& shard : shards) {
    if (shard.extension() != ".safetensors")
      fail("{}: this shard is not a safetensors file; save the checkpoint again", shard.string());
  }
  load_samples(directory / kCheckpointIndexFile, TensorRole::inputs);
  return {shards.begin(), shards.end()};
}

std::string to_readable_path(const std::string& path) {
  if (path.empty()) return path;
  map_input_file(path);
  return std::filesystem::absolute(path);
}

// The inputs and outputs of the model that the recording is compared with. A dynamic size is -1.
void add_other_interface(const Graph* other, nlohmann::json& request) {
  request["other_inputs"] = nlohmann::json::object();
  request["other_outputs"] = nlohmann::json::array();
  request["cache_capacity"] = other == nullptr ? 0 : find_fixed_attention_length(*other);
  if (other == nullptr) return;
  for (const ValueId id : other->inputs) {
    const ValueInfo& input = other->values[id];
    request["other_inputs"][input.name] = input.shape ? resolve_declared_shape(input, {}) : Shape();
  }
  for (const ValueId id : other->outputs) request["other_outputs"].push_back(other->values[id].name);
}

void add_input_tensors(const std::vector<UserInputTensor>& inputs, const std::filesystem::path& path,
                       nlohmann::json& request) {
  std::vector<std::string> names(inputs.size());
  std::ranges::transform(inputs, names.begin(), &UserInputTensor::name);
  if (!inputs.empty()) save_tensors(path, names, [&](size_t index) { return inputs[index].tensor; });
  request["inputs_path"] = inputs.empty() ? "" : path.string();
  request["input_names"] = names;
}

}  // namespace

bool is_checkpoint(const std::filesystem::path& path) {
  const auto has_file = [&](std::string_view name) { return path_exists(path / name); };
  return has_file(kCheckpointConfigFile) && (has_file(kCheckpointWeightsFile) || has_file(kCheckpointIndexFile) ||
                                             has_file("pytorch_model.bin") || has_file("pytorch_model.bin.index.json"));
}

bool is_causal_language_model(const std::filesystem::path& directory) {
  const std::string architecture =
      read_json_string(directory / kCheckpointConfigFile, "/architectures/0").value_or(std::string());
  return architecture.ends_with("ForCausalLM") || architecture.ends_with("LMHeadModel");
}

CheckpointRecorder::CheckpointRecorder(const std::string& path, const CommandOptions& options)
    : path_(path),
      options_(options),
      weight_files_(list_checkpoint_weight_files(path)),
      process_(
          make_transformers_recorder_spec(path,
                                          {"checkpoint_recorder.py", "checkpoint_inputs.py", "checkpoint_weights.py",
                                           "checkpoint_request.py", "checkpoint_loading.py", "tokenizer_recorder.py",
                                           "tensorblame/_recorder.py", "tensorblame/_recording.py"},
                                          options),
          {{"directory", std::filesystem::absolute(path).string()},
           {"weight_files", weight_files_},
           {"trust_remote_code", options.trust_remote_code},
           {"thread_count", options.thread_count}}) {}

Graph CheckpointRecorder::record_model(const Graph* other, bool is_widened,
                                       const std::vector<UserInputTensor>& step_inputs) {
  const std::filesystem::path output_directory = get_recording_directory();
  std::filesystem::create_directory(output_directory);
  const InputRequest user_request = make_input_request(options_, Graph{.source = path_});
  const std::vector<UserInputTensor> fixed_inputs =
      other == nullptr ? std::vector<UserInputTensor>() : list_fixed_inputs(*other);
  const bool is_following = !fixed_inputs.empty();
  std::vector<UserInputTensor> inputs = is_following ? fixed_inputs : get_only_sample(user_request, path_);
  if (!step_inputs.empty()) {
    std::erase_if(inputs, [&](const UserInputTensor& input) { return input.name == step_inputs.front().name; });
    append(inputs, step_inputs);
  }
  const bool is_prompt_replaced = !step_inputs.empty() && step_inputs.front().name == kTokenInputName;

  // See python/adapters/checkpoint_request.py.
  nlohmann::json request = {{"output_directory", output_directory.string()},
                            {"is_widened", is_widened},
                            {"seed", options_.seed},
                            {"prompt", is_following ? std::string() : read_prompt(options_)},
                            {"has_prompt", !is_following && !is_prompt_replaced && options_.has_prompt()},
                            {"tokenizer_directory", find_tokenizer_directory(path_, options_).string()},
                            {"image", is_following ? std::string() : to_readable_path(options_.image_path)},
                            {"audio", is_following ? std::string() : to_readable_path(options_.audio_path)},
                            {"decode_step_count", is_following || !step_inputs.empty()
                                                      ? uint64_t{0}
                                                      : options_.decode_step_count.value_or(kDefaultDecodeStepCount)},
                            {"has_decode_step_count", options_.decode_step_count.has_value()},
                            {"shapes", user_request.shapes}};
  for (const aten::OperatorOverload* overload : aten::list_targets()) request["targets"].push_back(overload->name);
  add_other_interface(other, request);
  add_input_tensors(inputs, process_.directory() / "inputs.safetensors", request);

  process_.send_request(request);
  process_.stop();
  return aten::read_recording(output_directory, weight_files_, path_);
}

std::filesystem::path CheckpointRecorder::get_recording_directory() const { return process_.directory() / "recording"; }

void CheckpointRecorder::save_recording(const std::filesystem::path& path) const {
  write_new_directory(path, [&](const std::filesystem::path& directory) {
    aten::copy_recording(get_recording_directory(), weight_files_, directory);
  });
}

}  // namespace tensorblame::driver
