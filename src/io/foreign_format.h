#pragma once

#include <filesystem>
#include <optional>
#include <string_view>

namespace tensorblame {

// A file format that tensorblame recognises and does not read.
struct ForeignFormat {
  std::string_view description;   // completes "this is ..."
  std::string_view model_remedy;  // for a file that was passed as a model
};

// Identifies the file `path` by the signature in `contents` or, for a format without one, by its extension. No result
// is a valid ONNX model or NumPy file.
std::optional<ForeignFormat> identify_foreign_format(const std::filesystem::path& path, std::string_view contents);

}  // namespace tensorblame
