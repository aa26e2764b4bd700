#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "formats/onnx/edit/graph_editor.h"
#include "formats/onnx/edit/rule.h"

namespace tensorblame::onnx {

struct Match {
  std::vector<Message*> nodes;  // the root node first
  std::map<std::string, std::string> tensors;
  std::map<std::string, std::string_view> attributes;  // serialised AttributeProto; empty if the node lacks it
};

// Matches `pattern` with `node` as its root. An attribute that `pattern` does not name may have any value.
std::optional<Match> match_pattern(const GraphEditor& graph, const Term& pattern, Message& node);

}  // namespace tensorblame::onnx
