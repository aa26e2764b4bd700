#pragma once

#include <filesystem>
#include <memory>

#include "formats/model_writer.h"

namespace tensorblame::tflite {

// Each file has one signature, with the names of the graph's inputs and outputs. Weights beyond
// `max_inline_weight_bytes` follow the FlatBuffer in the same file.
std::unique_ptr<ModelWriter> create_model_writer(const std::filesystem::path& output_directory,
                                                 size_t max_inline_weight_bytes);

}  // namespace tensorblame::tflite
