#pragma once

#include <map>
#include <vector>

#include "analysis/constant_matching/constant_index.h"
#include "analysis/constant_matching/constant_matching.h"

// A rotary embedding pairs feature i of a head either with feature i + size / 2, or with its neighbour. A converter
// between the two conventions interleaves the halves of each head's rows in the query and key projections, which leaves
// the attention scores unchanged.
namespace tensorblame {

// Returns `weight` with the two halves of each run of `period` rows interleaved. `period` must be even.
Tensor interleave_rows(const Tensor& weight, int64_t period);

class InterleavedWeights {
 public:
  // Indexes the interleaved forms of the unmatched reference weights that may be such a projection of `candidate`.
  InterleavedWeights(const Graph& reference, const Graph& candidate, const ConstantPairs& pairs);

  const ConstantIndex& index() const { return index_; }

  // Returns the value of ConstantPairs::interleaving_periods, given all matches.
  std::map<ValueId, int64_t> find_periods(const ConstantPairs& pairs) const;

 private:
  // A product with a weight, whose result is split into heads and transformed before the next contraction.
  struct Projection {
    ValueId weight = kNoValue;
    int64_t row_count = 0;
    int64_t head_size = 0;
    std::vector<ValueId> values;  // from the product up to that contraction
  };

  static std::vector<Projection> find_projections(const Graph& graph);

  std::vector<Projection> projections_;
  ConstantIndex index_;
  std::map<const Buffer*, int64_t> periods_by_buffer_;  // of the entries of `index_`
};

}  // namespace tensorblame
