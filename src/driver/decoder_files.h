#pragma once

#include <filesystem>
#include <optional>
#include <string>

#include "analysis/generation/static_decoder.h"

// Finds the files of a language model that onnxruntime-genai or Optimum exported.
namespace tensorblame::driver {

// Returns the string at the JSON pointer `pointer` in the file `path`, or nullopt. Throws Error for invalid JSON.
std::optional<std::string> read_json_string(const std::filesystem::path& path, const std::string& pointer);

// Returns whether `path` is a directory with an exporter's configuration and at least one model file.
bool is_export_directory(const std::filesystem::path& path);

// Loads the decoder that `path` names, and the other files of its export. `model`, if set, is the content of `path`.
StaticDecoder load_static_decoder(const std::filesystem::path& path, const std::optional<Graph>& model);

}  // namespace tensorblame::driver
