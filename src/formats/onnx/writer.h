#pragma once

#include <filesystem>
#include <string>

#include "formats/model_writer.h"
#include "graph/graph.h"
#include "io/external_data_file.h"

namespace tensorblame::onnx {

// Writes ONNX graphs, or subgraphs extracted from them, as models in one directory. A model with more than
// `inline_limit` bytes of weights stores the large weights in weights.bin, where each weight is written once for all
// models.
class Writer final : public ModelWriter {
 public:
  Writer(std::filesystem::path output_directory, size_t inline_limit);

  ModelIoNames write_model(const Graph& graph, const std::string& file_name) override;

 private:
  class Encoder;

  std::filesystem::path output_directory_;
  size_t inline_limit_;
  ExternalDataFile external_data_file_;
};

}  // namespace tensorblame::onnx
