#include "analysis/runtime_verification/observed_categories.h"

#include <algorithm>

namespace tensorblame {
namespace {

bool has_kernel_dependent_levels(const Graph& graph, const Node& node) {
  if (node.has_trait(kPackedWeight) && node.has_trait(kHasSpecVariants)) return true;  // it quantises its other operand
  if (!node.has_trait(kQuantises) || node.outputs.empty() || node.outputs.front() == kNoValue) return false;
  // A quantiser that only dequantisers read is the encoding of a weight, which a runtime expects to be constant.
  return !std::ranges::all_of(graph.values[node.outputs.front()].consumers,
                              [&](NodeId consumer) { return graph.nodes[consumer].has_trait(kDequantises); });
}

}  // namespace

std::vector<ValueCategory> categorise_observed_values(const Graph& graph) {
  std::vector<ValueCategory> categories = categorise_values(graph);
  for (const Node& node : graph.nodes) {
    ValueCategory category =
        has_kernel_dependent_levels(graph, node) ? ValueCategory::activation : ValueCategory::literal;
    for (const ValueId id : node.inputs) {
      if (id != kNoValue) category = std::max(category, categories[id]);
    }
    if (category <= ValueCategory::weight) continue;
    for (const ValueId id : node.outputs) {
      if (id != kNoValue && categories[id] <= ValueCategory::weight)
        categories[id] = node.has_trait(kReadsShape) ? ValueCategory::structural : category;
    }
  }
  return categories;
}

}  // namespace tensorblame
