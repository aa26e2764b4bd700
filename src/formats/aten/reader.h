#pragma once

#include <filesystem>
#include <memory>

#include "graph/graph.h"

namespace tensorblame::aten {

// Reads a torch.export.save archive. `file` may be any ZIP file; for other kinds, the error names the detected kind.
Graph read_model(const std::filesystem::path& path, const std::shared_ptr<Buffer>& file);

}  // namespace tensorblame::aten
