#include "graph/layer_labels.h"

#include <algorithm>
#include <cctype>
#include <charconv>

namespace tensorblame {
namespace {

// Returns the word of letters at the end of `text`.
std::string_view get_trailing_word(std::string_view text) {
  size_t start = text.size();
  while (start > 0 && std::isalpha(static_cast<unsigned char>(text[start - 1])) != 0) --start;
  return text.substr(start);
}

std::optional<int64_t> parse_layer_label(std::string_view text) {
  constexpr std::string_view kLayerListNames[] = {"layers", "layer", "blocks", "block", "blk", "h"};
  for (size_t separator = 0; separator + 1 < text.size(); ++separator) {
    const char character = text[separator];
    if (character != '.' && character != '_' && character != '/' && character != '-') continue;
    uint32_t index = 0;
    const auto [end, error] = std::from_chars(text.begin() + separator + 1, text.end(), index);
    if (error != std::errc()) continue;
    // A hyphen introduces a suffix, which only the step of a generation graph may follow.
    if (character == '-' ? end == text.end() || *end == '@'
                         : std::ranges::count(kLayerListNames, get_trailing_word(text.substr(0, separator))) > 0)
      return index;
  }
  return std::nullopt;
}

}  // namespace

std::optional<int64_t> find_layer_label(std::string_view scope, std::string_view name) {
  const std::optional<int64_t> scope_label = parse_layer_label(scope);
  return scope_label ? scope_label : parse_layer_label(name);
}

std::vector<int64_t> assign_layer_indices(const Graph& graph) {
  std::vector<int64_t> indices;
  indices.reserve(graph.nodes.size());
  for (const Node& node : graph.nodes) {
    int64_t inherited_index = kBeforeFirstLayer;
    for (const ValueId input : node.inputs) {
      if (input != kNoValue && graph.values[input].producer != kNoNode)
        inherited_index = std::max(inherited_index, indices[graph.values[input].producer]);
    }
    indices.push_back(find_layer_label(node.scope, node.name).value_or(inherited_index));
  }
  return indices;
}

}  // namespace tensorblame
