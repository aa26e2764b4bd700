#pragma once

#include <filesystem>
#include <span>
#include <string>
#include <vector>

#include "graph/graph.h"

// A recording is a directory that python/tensorblame/_recording.py writes for one eager execution:
//   program.json            the operators, in torch.export's schema
//   pytorch_recording.json  where the elements of each input and constant are, and which tensors were not loaded
//   constants.bin           the elements that are in no safetensors file
// Its inputs are fixed: see InputConstraints::is_fixed.
namespace tensorblame::aten {

bool is_recording(const std::filesystem::path& path);

// Reads a recording whose weights are in the safetensors files `weight_files`. Errors and Graph::source name `source`.
Graph read_recording(const std::filesystem::path& directory, std::span<const std::string> weight_files,
                     const std::string& source);

// Reads a recording that contains its own weights.
Graph read_saved_recording(const std::filesystem::path& directory);

// Returns the names of the checkpoint's tensors that the recorded model did not load.
std::vector<std::string> read_unloaded_tensor_names(const std::filesystem::path& directory);

// Copies a recording and its `weight_files` into the existing `output_directory`, for `read_saved_recording`.
void copy_recording(const std::filesystem::path& directory, std::span<const std::string> weight_files,
                    const std::filesystem::path& output_directory);

}  // namespace tensorblame::aten
