#pragma once

#include <span>
#include <string>
#include <vector>

#include "formats/tflite/flatbuffer.h"
#include "formats/tflite/quantisation.h"
#include "graph/graph.h"

namespace tensorblame::tflite {

// One entry of a subgraph's tensor list.
struct TensorEntry {
  ValueInfo value;  // `constant` is a view of the file
  Quantisation quantisation;
  // Why no operator can use the tensor, such as "is sparse". Its `constant` is then a placeholder.
  std::string unsupported_reason;
};

std::vector<TensorEntry> read_tensors(const FlatBufferFile& file, const TableView& subgraph,
                                      std::span<const TableView> buffers);

}  // namespace tensorblame::tflite
