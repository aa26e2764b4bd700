#pragma once

#include <string>
#include <vector>

#include "graph/graph.h"

namespace tensorblame {

// The names of Graph::inputs and Graph::outputs in a serialised model.
struct ModelIoNames {
  std::vector<std::string> inputs;
  std::vector<std::string> outputs;
};

// Serialises graphs of one format as models in one directory, for a runtime or a reproducer.
class ModelWriter {
 public:
  virtual ~ModelWriter() = default;

  // Throws Unsupported if the file format cannot represent `graph`.
  virtual ModelIoNames write_model(const Graph& graph, const std::string& file_name) = 0;
};

}  // namespace tensorblame
