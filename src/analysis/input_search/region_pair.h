#pragma once

#include <map>
#include <optional>
#include <set>

#include "analysis/activation_matching/incremental_executor.h"
#include "analysis/input_search/search_graph.h"

namespace tensorblame::input_search {

// Two tensors that were equal on the first sample.
struct TensorPair {
  ValueId reference = kNoValue;
  ValueId candidate = kNoValue;
  std::optional<LayoutTransform> layout;  // from the reference's; without one, the elements have the same order
};

// Returns true if `layout` changes at most the shape.
bool has_same_order(const LayoutTransform& layout);

// The matches at which regions begin.
struct RegionBoundaries {
  std::map<ValueId, TensorMatch> matches;  // by candidate value
  std::set<ValueId> reference_values;

  void add_match(ValueId candidate, const TensorMatch& match);
};

// The parts of both graphs that compute `result` from the same tensors.
struct RegionPair {
  TensorPair result;
  std::set<ValueId> sources;             // the reference values that a test may choose freely
  std::map<ValueId, TensorMatch> feeds;  // the candidate values that are taken from the reference

  // Returns the reference's result, followed by the match of each feed.
  std::vector<ValueId> list_reference_results() const;
  NodeIds collect_reference_nodes(const SearchGraph& reference, Operands operands) const;
  NodeIds collect_candidate_nodes(const SearchGraph& candidate, Operands operands) const;
};

// Returns the smallest regions that begin at the same `boundaries`, or nullopt if they are too large.
std::optional<RegionPair> find_region_pair(const SearchGraphs& graphs, const RegionBoundaries& boundaries,
                                           const TensorPair& result);

// Moves the sources of `region` upstream, at most to the results of contractions and table lookups. The prepended nodes
// restrict the former sources to values that they can take together: those of Tanh to the range from -1 to 1.
RegionPair add_range_context(const SearchGraph& reference, RegionPair region);

}  // namespace tensorblame::input_search
