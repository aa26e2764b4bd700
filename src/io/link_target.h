#pragma once

#include <filesystem>

// Decides which symbolic links in a model's directory are followed: see docs/inputs.md.
namespace tensorblame {

// Returns the remainder of `file` after the components of `directory`, or an empty path if it does not start with them.
std::filesystem::path strip_directory_prefix(const std::filesystem::path& file, const std::filesystem::path& directory);

// Returns whether `target`, a canonical path, is inside `model_directory` or in the store that backs that directory.
bool is_permitted_target(const std::filesystem::path& target, const std::filesystem::path& model_directory);

// Throws Error if `file` exists and resolves outside `directory`, unless `directory` is in a snapshot of a Hugging Face
// cache and `file` resolves to a blob of that repository.
void validate_directory_member(const std::filesystem::path& file, const std::filesystem::path& directory);

}  // namespace tensorblame
