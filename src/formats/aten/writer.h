#pragma once

#include <filesystem>
#include <string>

#include "formats/model_writer.h"
#include "graph/graph.h"
#include "io/external_data_file.h"

namespace tensorblame::aten {

// Writes graphs of ATen operators to one directory, in the JSON format of docs/runtimes.md. A runtime never receives
// the original archive, because PyTorch would unpickle parts of the archive.
class Writer final : public ModelWriter {
 public:
  explicit Writer(const std::filesystem::path& output_directory)
      : output_directory_(output_directory), external_data_file_(output_directory) {}

  // Throws Unsupported for a graph with control flow.
  ModelIoNames write_model(const Graph& graph, const std::string& file_name) override;

 private:
  std::filesystem::path output_directory_;
  ExternalDataFile external_data_file_;
};

}  // namespace tensorblame::aten
