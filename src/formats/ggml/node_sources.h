#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "formats/ggml/gguf_file.h"
#include "graph/graph.h"

namespace tensorblame::ggml {

// Returns the parts of `model` that `node` of `graph` was built from: the names of tensors, and "KEY = VALUE" for the
// metadata that sets such a node's parameters.
std::vector<std::string> list_node_sources(const Graph& graph, const Node& node, const GgufModel& model);

// Returns "KEY (not set)" if `model` lacks the key that is its architecture followed by `key_suffix`.
std::optional<std::string> describe_missing_key(const GgufModel& model, std::string_view key_suffix);

}  // namespace tensorblame::ggml
