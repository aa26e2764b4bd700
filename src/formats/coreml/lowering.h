#pragma once

#include <string>

#include "formats/coreml/blobs.h"
#include "formats/coreml/operators.h"
#include "formats/coreml/program.h"
#include "graph/graph.h"

namespace tensorblame::coreml {

// Returns the linked graph of `function`. A state becomes an input and, if it is written, the output "NAME_updated".
// Error messages name `file`.
Graph lower_function(const Function& function, const std::string& file, BlobReader& blob_reader,
                     bool has_missing_types);

// Returns the block, list and state operators, which need special lowering. Sorted by name.
std::span<const OperatorDefinition> get_control_operators();

}  // namespace tensorblame::coreml
