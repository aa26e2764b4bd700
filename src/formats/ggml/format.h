#pragma once

#include <filesystem>

#include "formats/ggml/gguf_file.h"
#include "formats/ggml/recording.h"
#include "formats/model_format.h"

namespace tensorblame::ggml {

// Returns the format of GGUF files, and of the graphs that llama.cpp builds for them.
const ModelFormat& get_model_format();

// Reads the GGUF model in `directory`, from which `recording` was read.
GgufModel read_recorded_model(const std::filesystem::path& directory, const Recording& recording);

}  // namespace tensorblame::ggml
