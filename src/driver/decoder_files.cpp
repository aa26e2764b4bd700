#include "driver/decoder_files.h"

#include <absl/strings/str_replace.h>

#include <algorithm>
#include <nlohmann/json.hpp>

#include "driver/format_registry.h"
#include "io/external_data_path.h"
#include "io/input_file.h"
#include "io/link_target.h"
#include "support/fail.h"
#include "support/plain_text.h"

namespace tensorblame::driver {
namespace {

constexpr std::string_view kGenaiConfigFile = "genai_config.json";
// Optimum's file names start with these, and may continue with a variant such as "_quantized".
constexpr std::string_view kMergedDecoderStem = "decoder_model_merged";
constexpr std::string_view kPromptDecoderStem = "decoder_model";
constexpr std::string_view kStepDecoderStem = "decoder_with_past_model";
constexpr std::string_view kEncoderStem = "encoder_model";

struct DecoderPaths {
  std::filesystem::path encoder;  // empty for a decoder-only model
  std::filesystem::path prompt_decoder;
  std::filesystem::path step_decoder;
};

// Returns the file that the configuration in `directory` names for `component`, or an empty path.
std::filesystem::path find_genai_file(const std::filesystem::path& directory, const std::string& component) {
  const std::filesystem::path config_path = directory / kGenaiConfigFile;
  if (!path_exists(config_path)) return {};
  validate_directory_member(config_path, std::filesystem::absolute(config_path).parent_path());
  const std::optional<std::string> name = read_json_string(config_path, "/model/" + component + "/filename");
  if (!name) return {};
  try {
    resolve_external_data_path(config_path, *name);
  } catch (const Error& error) {
    fail("{}: {}", config_path.string(), error.what());
  }
  return directory / *name;
}

std::filesystem::path find_main_decoder(const std::filesystem::path& directory) {
  if (std::filesystem::path path = find_genai_file(directory, "decoder"); !path.empty()) return path;
  for (const std::string_view stem : {kMergedDecoderStem, kPromptDecoderStem}) {
    if (std::filesystem::path path = directory / (std::string(stem) + ".onnx"); path_exists(path)) return path;
  }
  return directory;
}

DecoderPaths find_decoder_paths(const std::filesystem::path& path) {
  const std::filesystem::path decoder = is_export_directory(path) ? find_main_decoder(path) : path;
  const std::string name = decoder.filename();
  for (const std::string_view stem : {kMergedDecoderStem, kPromptDecoderStem, kStepDecoderStem}) {
    if (!name.starts_with(stem)) continue;
    const auto find_sibling = [&](std::string_view sibling_stem, const std::filesystem::path& fallback) {
      const std::filesystem::path sibling =
          decoder.parent_path() / (std::string(sibling_stem) + name.substr(stem.size()));
      return path_exists(sibling) ? sibling : fallback;
    };
    if (stem == kMergedDecoderStem) return {find_sibling(kEncoderStem, {}), decoder, decoder};
    return {find_sibling(kEncoderStem, {}), find_sibling(kPromptDecoderStem, decoder),
            find_sibling(kStepDecoderStem, decoder)};
  }
  const bool is_genai_decoder = find_genai_file(decoder.parent_path(), "decoder") == decoder;
  return {is_genai_decoder ? find_genai_file(decoder.parent_path(), "encoder") : std::filesystem::path(), decoder,
          decoder};
}

}  // namespace

std::optional<std::string> read_json_string(const std::filesystem::path& path, const std::string& pointer) {
  const TextFile file = open_text_file(path);
  try {
    nlohmann::json document = nlohmann::json::parse(validate_json_depth(file.text), nullptr, false);
    // Python writes these literals, which are not JSON. The configuration of Mamba-2 has one.
    if (document.is_discarded())
      document = nlohmann::json::parse(absl::StrReplaceAll(std::string(file.text), {{"Infinity", "0"}, {"NaN", "0"}}));
    const nlohmann::json::json_pointer key(pointer);
    if (!document.contains(key) || !document.at(key).is_string()) return std::nullopt;
    return document.at(key).get<std::string>();
  } catch (const nlohmann::json::exception& error) {
    fail("{}: {}; copy or export the model again", file.name, get_json_error_message(error));
  }
}

bool is_export_directory(const std::filesystem::path& path) {
  return (path_exists(path / kGenaiConfigFile) || path_exists(path / "config.json")) &&
         std::ranges::any_of(list_directory(path), is_model_path);
}

StaticDecoder load_static_decoder(const std::filesystem::path& path, const std::optional<Graph>& model) {
  const auto load_file = [&](const std::filesystem::path& file) {
    return std::make_shared<const DecoderFile>(model && file == path ? *model : load_model(file));
  };
  const DecoderPaths paths = find_decoder_paths(path);
  StaticDecoder decoder{.prompt_decoder = load_file(paths.prompt_decoder)};
  decoder.step_decoder =
      paths.step_decoder == paths.prompt_decoder ? decoder.prompt_decoder : load_file(paths.step_decoder);
  if (!paths.encoder.empty()) decoder.encoder = load_file(paths.encoder);
  return decoder;
}

}  // namespace tensorblame::driver
