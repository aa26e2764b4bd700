#include "analysis/input_search/region_pair.h"

#include <algorithm>
#include <deque>
#include <utility>

#include "numerics/input_search_limits.h"

namespace tensorblame::input_search {
namespace {

// Returns the nearest proper ancestors of `id` that `boundary` contains.
template <class Container>
std::set<ValueId> find_boundary_ancestors(const SearchGraph& graph, ValueId id, const Container& boundary) {
  std::set<ValueId> ancestors;
  graph.collect_nodes({id}, Operands::activations, [&](ValueId value) {
    const bool is_boundary = value != id && boundary.contains(value);
    if (is_boundary) ancestors.insert(value);
    return is_boundary;
  });
  return ancestors;
}

// A boundary value that only one of the two regions reads.
struct OneSidedValue {
  NodeId position = kNoNode;  // of the producer in the reference
  ValueId id = kNoValue;
  bool is_feed = false;
};

class RegionExpander {
 public:
  RegionExpander(const SearchGraphs& graphs, const RegionBoundaries& boundaries, const TensorPair& result)
      : graphs_(graphs), boundaries_(boundaries), region_{result, {result.reference}} {
    if (boundaries.matches.contains(result.candidate)) {
      region_.feeds[result.candidate] = boundaries.matches.at(result.candidate);
    } else {
      expand_value({.id = result.candidate, .is_feed = true});
    }
  }

  std::optional<RegionPair> find_common_boundary() && {
    std::optional<RegionPair> fallback;
    for (int step = 0; step < kMaxRegionExpansionCount; ++step) {
      const OneSidedValue latest = find_latest_one_sided_value();
      if (latest.id == kNoValue) return std::move(region_);
      if (!fallback && precedes_common_values(latest)) fallback = make_independent_region();
      expand_value(latest);
    }
    return fallback;
  }

 private:
  NodeId get_position(ValueId reference_value) const { return graphs_.reference.get_producer(reference_value); }

  bool is_fed(ValueId source) const {
    return std::ranges::any_of(region_.feeds, [&](const auto& feed) { return feed.second.matched_value == source; });
  }

  OneSidedValue find_latest_one_sided_value() const {
    OneSidedValue latest;
    for (const ValueId source : region_.sources) {
      if (!is_fed(source) && get_position(source) >= latest.position) latest = {get_position(source), source, false};
    }
    for (const auto& [id, match] : region_.feeds) {
      if (!region_.sources.contains(match.matched_value) && get_position(match.matched_value) >= latest.position)
        latest = {get_position(match.matched_value), id, true};
    }
    return latest;
  }

  // Returns true if the regions have common values, and `value` can depend on none of them.
  bool precedes_common_values(const OneSidedValue& value) const {
    bool has_common_value = false;
    for (const ValueId source : region_.sources) {
      if (!is_fed(source)) continue;
      if (get_position(source) < value.position) return false;
      has_common_value = true;
    }
    return has_common_value;
  }

  RegionPair make_independent_region() const {
    RegionPair region = region_;
    for (const auto& [id, match] : region.feeds) region.sources.insert(match.matched_value);
    return region;
  }

  void expand_value(const OneSidedValue& value) {
    if (value.is_feed) {
      region_.feeds.erase(value.id);
      for (const ValueId id : find_boundary_ancestors(graphs_.candidate, value.id, boundaries_.matches))
        region_.feeds[id] = boundaries_.matches.at(id);
    } else {
      region_.sources.erase(value.id);
      region_.sources.merge(find_boundary_ancestors(graphs_.reference, value.id, boundaries_.reference_values));
    }
  }

  const SearchGraphs& graphs_;
  const RegionBoundaries& boundaries_;
  RegionPair region_;
};

}  // namespace

bool has_same_order(const LayoutTransform& layout) {
  return layout.axes.empty() && !layout.slice && layout.scale == 1 && layout.offset == 0 &&
         layout.interleaving_period == 0;
}

void RegionBoundaries::add_match(ValueId candidate, const TensorMatch& match) {
  matches[candidate] = match;
  reference_values.insert(match.matched_value);
}

std::vector<ValueId> RegionPair::list_reference_results() const {
  std::vector<ValueId> ids = {result.reference};
  for (const auto& [id, match] : feeds) ids.push_back(match.matched_value);
  return ids;
}

NodeIds RegionPair::collect_reference_nodes(const SearchGraph& reference, Operands operands) const {
  return reference.collect_nodes(list_reference_results(), operands, [&](ValueId id) { return sources.contains(id); });
}

NodeIds RegionPair::collect_candidate_nodes(const SearchGraph& candidate, Operands operands) const {
  return candidate.collect_nodes({result.candidate}, operands, [&](ValueId id) { return feeds.contains(id); });
}

std::optional<RegionPair> find_region_pair(const SearchGraphs& graphs, const RegionBoundaries& boundaries,
                                           const TensorPair& result) {
  return RegionExpander(graphs, boundaries, result).find_common_boundary();
}

RegionPair add_range_context(const SearchGraph& reference, RegionPair region) {
  std::deque<std::pair<ValueId, int>> queue;
  for (const ValueId source : std::exchange(region.sources, {})) queue.emplace_back(source, 0);
  for (std::set<ValueId> visited_values; !queue.empty(); queue.pop_front()) {
    const auto [id, depth] = queue.front();
    if (id == kNoValue || !reference.is_activation(id) || reference.get_producer(id) == kNoNode ||
        !visited_values.insert(id).second)
      continue;
    const Node& producer = reference.node(reference.get_producer(id));
    const TensorSample* sample = reference.find_sample(id);
    // A lookup in an activation, such as the selection of one position, only moves elements.
    const bool is_lookup = producer.has_trait(kGather) && !reference.depends_on_inputs(producer.inputs.front());
    const bool is_unrestricted = producer.has_trait(kContraction) || is_lookup || depth >= kRangeContextDepth;
    if (is_unrestricted && sample != nullptr && !sample->is_integer) {
      region.sources.insert(id);
      continue;
    }
    const int input_depth = depth + (producer.has_trait(kAlias | kDataMovement) ? 0 : 1);
    for (const ValueId input : producer.inputs) queue.emplace_back(input, input_depth);
  }
  return region;
}

}  // namespace tensorblame::input_search
