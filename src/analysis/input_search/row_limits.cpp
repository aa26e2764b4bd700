#include "analysis/input_search/row_limits.h"

#include <algorithm>

#include "numerics/input_search_limits.h"

namespace tensorblame::input_search {
namespace {

bool keeps_positions(const LayoutTransform& layout) { return has_same_order(layout) && layout.from == layout.to; }

// Returns true if no node selects elements by their position, or reads a shape or a model input.
bool ignores_positions(const SearchGraph& graph, const NodeIds& nodes) {
  const InputDependence dependence = graph.find_dependence(nodes);
  return dependence.slots.empty() && !dependence.reads_shapes && std::ranges::none_of(nodes, [&](NodeId id) {
           const Node& node = graph.node(id);
           const bool moves_elements = node.has_trait(kDataMovement) && !node.has_trait(kAlias);
           return moves_elements && graph.get_output_category(node) == ValueCategory::activation;
         });
}

}  // namespace

Shape RowLimits::limit_shape(Shape shape) const {
  for (size_t offset = 1; offset <= sizes.size() && offset < shape.size(); ++offset) {
    int64_t& size = shape[shape.size() - 1 - offset];
    size = std::min(size, sizes[sizes.size() - offset]);
  }
  return shape;
}

std::optional<RowLimits> select_row_limits(const SearchGraphs& graphs, const RegionPair& region) {
  const TensorSample* result = graphs.reference.find_sample(region.result.reference);
  const auto keeps_feed_positions = [](const auto& feed) { return keeps_positions(feed.second.layout); };
  if (result == nullptr || result->shape.size() < 2 || region.sources.empty() ||
      (region.result.layout && !keeps_positions(*region.result.layout)) ||
      !std::ranges::all_of(region.feeds, keeps_feed_positions) ||
      !ignores_positions(graphs.reference, region.collect_reference_nodes(graphs.reference, Operands::elements)) ||
      !ignores_positions(graphs.candidate, region.collect_candidate_nodes(graphs.candidate, Operands::elements)))
    return std::nullopt;
  int64_t row_length = result->shape.back();
  for (const ValueId id : region.sources) {
    const Shape& shape = graphs.reference.find_sample(id)->shape;
    if (!shape.empty()) row_length = std::min(row_length, shape.back());
  }
  RowLimits limits{{result->shape.begin(), result->shape.end() - 1}};
  const int64_t full_row_count = get_element_count(limits.sizes);
  int64_t missing_factor = std::max(kMinScreenedRowCount, kMinScreenedElementCount / row_length + 1);
  for (auto size = limits.sizes.rbegin(); size != limits.sizes.rend(); ++size) {
    *size = std::min(*size, missing_factor);
    missing_factor = (missing_factor + *size - 1) / *size;
  }
  if (2 * get_element_count(limits.sizes) > full_row_count) return std::nullopt;
  return limits;
}

}  // namespace tensorblame::input_search
