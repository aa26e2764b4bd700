#pragma once

#include <optional>
#include <vector>

#include "analysis/input_search/isolated_test.h"
#include "analysis/input_search/matched_graphs.h"

namespace tensorblame::input_search {

// The nodes that best name a region.
struct RegionLocation {
  const Node* reference = nullptr;
  const Node* candidate = nullptr;
};

// One kind of region whose sides differ in isolation, at its first occurrence.
struct ValueDifference {
  TensorPair result;
  RegionLocation location;
  std::vector<Probe> failures;
  int64_t repeat_count = 0;
};

// One kind of region whose sides have another structure, and may therefore differ on other sizes.
struct SizeDifference {
  TensorPair result;
  RegionLocation location;
  bool has_one_sided_shape = false;  // only one side computes elements from a shape, or has a frozen size
  IntegerSet common_lengths;         // see `collect_length_literals`
  IntegerSet one_sided_lengths;
};

// The regions that could not be tested, at the first one.
struct UntestedRegions {
  RegionLocation location;
  Diagnostic reason;
  int64_t repeat_count = 0;
};

// In topological order.
struct TrackedDifferences {
  std::vector<ValueDifference> values;
  std::vector<SizeDifference> sizes;  // empty unless the sizes are variable
  std::optional<UntestedRegions> untested;
};

// Divides the graphs into regions at the matches of `pairing`, and returns those that are not shown to be equivalent.
// Omits the regions that compute one of `skipped_values`, which are values of the candidate.
TrackedDifferences track_differences(SearchGraphs& graphs, const PairingResult& pairing, IsolatedTester& tester,
                                     const InputDomain& domain, const std::set<ValueId>& skipped_values);

}  // namespace tensorblame::input_search
