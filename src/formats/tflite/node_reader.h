#pragma once

#include <span>
#include <string>

#include "formats/tflite/options.h"
#include "formats/tflite/tensors.h"

namespace tensorblame::tflite {

// Returns the tensor indices in `field` of `table`, which are also value ids. Throws if one is not in `tensors`.
std::vector<ValueId> read_tensor_indices(const FlatBufferFile& file, const TableView& table, int field,
                                         std::span<const TensorEntry> tensors, bool allows_omission);

// Converts the operator `table` to a node. `position`, such as "operator 7", is its Node::source_line.
Node read_node(const FlatBufferFile& file, const TableView& table, std::span<const TableView> operator_codes,
               std::span<const TensorEntry> tensors, const SubgraphLoader& load_subgraph, std::string position);

}  // namespace tensorblame::tflite
