#pragma once

#include <set>
#include <vector>

#include "analysis/input_search/region_pair.h"

namespace tensorblame::input_search {

enum class FingerprintDetail : uint8_t {
  // What determines the values on the shapes of the first sample. It omits what a sample fully exercises: reshapes,
  // the windows of convolutions, and the scales of quantisers.
  values,
  sizes,  // also what determines the result on other shapes
};

// The hashes of both sides of a region. They omit the contents of weights, so repeated layers have the same hashes.
struct RegionFingerprint {
  size_t reference = 0;
  size_t candidate = 0;

  bool has_equal_sides() const { return reference == candidate; }
  auto operator<=>(const RegionFingerprint&) const = default;
};

// Hashes the operators, attributes, literals and connections of one graph.
class GraphHasher {
 public:
  // Each of `distinct_weights` has a hash of its own.
  GraphHasher(const SearchGraph& graph, FingerprintDetail detail, const std::set<ValueId>& distinct_weights);

  // Returns the hashes of `results`, which `nodes` compute from the activations that `hashes` contains.
  std::vector<size_t> hash_values(const NodeIds& nodes, std::map<ValueId, size_t> hashes,
                                  const std::vector<ValueId>& results) const;

 private:
  bool is_transparent(NodeId id) const;
  size_t hash_node(NodeId id, const std::map<ValueId, size_t>& hashes, bool is_quantised_contraction) const;

  const SearchGraph& graph_;
  FingerprintDetail detail_;
  std::vector<size_t> auxiliary_hashes_;  // of inputs, and of the values that are not activations
};

class RegionHasher {
 public:
  // `distinct_weights` are values of the candidate.
  RegionHasher(const SearchGraphs& graphs, FingerprintDetail detail, const std::set<ValueId>& distinct_weights);

  RegionFingerprint hash_region(const RegionPair& region) const;

 private:
  const SearchGraphs& graphs_;
  GraphHasher reference_;
  GraphHasher candidate_;
};

}  // namespace tensorblame::input_search
