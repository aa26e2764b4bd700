#pragma once

#include <filesystem>
#include <span>
#include <string>
#include <string_view>

// Locates the files that a model or an index refers to. docs/inputs.md states which symbolic links are followed.
namespace tensorblame {

// Returns the absolute path of the external data file `location` of `model`, with its links unresolved. Throws if the
// file is missing, or if `location` or a link leads outside the model's directories.
std::filesystem::path resolve_external_data_path(const std::filesystem::path& model, std::string_view location);

// In these functions, `data_files` are results of `resolve_external_data_path` for `model`.

// Returns whether `model` reaches one of `data_files` through a symbolic link or a hard link.
bool has_linked_external_data(const std::filesystem::path& model, std::span<const std::string> data_files);
// Copies `model` and `data_files` into `output_directory` as regular files, and returns the path of the model's copy.
std::filesystem::path copy_model_files(const std::filesystem::path& model, std::span<const std::string> data_files,
                                       const std::filesystem::path& output_directory);

}  // namespace tensorblame
