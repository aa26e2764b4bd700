#pragma once

#include <filesystem>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "tensor/buffer.h"

// Opens user-supplied input files.
namespace tensorblame {

inline constexpr std::string_view kNpyMagic = "\x93NUMPY";
inline constexpr std::string_view kZipMagic = "PK";

inline std::string_view as_string_view(const Buffer& file) {
  return {reinterpret_cast<const char*>(file.data()), file.size()};
}

// These functions return false if the status of `path` cannot be read; opening the file then reports the error.
bool path_exists(const std::filesystem::path& path);
bool is_directory_path(const std::filesystem::path& path);

// Returns the entries of `directory`, shorter names first, so that arr_2 precedes arr_10. Omits the "._" metadata files
// that macOS adds to archives.
std::vector<std::filesystem::path> list_directory(const std::filesystem::path& directory);

// Memory-maps `path`. Throws if it is a Git LFS pointer.
std::shared_ptr<Buffer> map_input_file(const std::filesystem::path& path);

// A text file, a pipe or, for "-", standard input.
struct TextFile {
  std::string name;  // for error messages
  std::shared_ptr<Buffer> bytes;
  std::string_view text;  // without a byte-order mark
};

// Opens `source` as UTF-8 text. Throws for UTF-16 and for a Git LFS pointer.
TextFile open_text_file(const std::string& source);

}  // namespace tensorblame
