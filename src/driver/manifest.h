#pragma once

#include <filesystem>

#include "suite/sources.h"

namespace tensorblame::driver {

// Appends one task to `plan` for each entry of the manifest at `path`. docs/suite.md describes the format.
void add_manifest(const std::filesystem::path& path, const suite::Task& defaults, suite::Plan& plan);

}  // namespace tensorblame::driver
