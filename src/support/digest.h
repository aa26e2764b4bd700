#pragma once

#include <filesystem>
#include <string>
#include <string_view>

// Non-cryptographic hashes for change detection, formatted as 32 hexadecimal digits.
namespace tensorblame {

std::string compute_text_digest(std::string_view text);
// Hashes a file's contents, or the names and contents of all files in a directory. Returns "" if `path` is unreadable.
std::string compute_file_digest(const std::filesystem::path& path);

}  // namespace tensorblame
