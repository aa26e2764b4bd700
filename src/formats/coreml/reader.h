#pragma once

#include <filesystem>
#include <string_view>

#include "formats/model_format.h"

namespace tensorblame::coreml {

// Returns whether `path` is an .mlpackage, an .mlmodelc or the program file of either, with an optional ":FUNCTION"
// suffix.
bool is_model(const std::filesystem::path& path);

// If `needs_values` is false, the weights may be missing, and the graph must not be executed.
ModelMetadata read_model(const std::filesystem::path& path, bool needs_values);

}  // namespace tensorblame::coreml
