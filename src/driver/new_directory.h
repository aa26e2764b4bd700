#pragma once

#include <filesystem>
#include <functional>

namespace tensorblame::driver {

// Calls `populate` on an empty staging directory, and renames that to `path`. Throws Error if `path` exists.
void write_new_directory(const std::filesystem::path& path,
                         const std::function<void(const std::filesystem::path&)>& populate);

}  // namespace tensorblame::driver
