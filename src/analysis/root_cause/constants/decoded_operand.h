#pragma once

#include <optional>
#include <vector>

#include "analysis/activation_matching/backward_slice.h"
#include "analysis/constant_matching/quantisation_grid.h"

namespace tensorblame {

// The real values of a constant operand of the candidate, and the accuracy with which it stores them.
struct DecodedOperand {
  Tensor values;
  double noise = 0;                       // the relative error of `values`
  std::optional<QuantisedTensor> grid;    // if set, it gives the accuracy exactly
  std::optional<LevelEncoding> encoding;  // set if the operator consumes levels
  bool is_substituted = false;            // constant matching replaced the decoded `grid` with `values`
  bool is_transposed = false;             // see PackedWeight

  DecodedOperand slice(int axis, int64_t start, int64_t length) const;
  // Returns true if the whole operand is a valid encoding of `expected`, which has the shape of `values`.
  bool encodes(const Tensor& expected) const;
};

// Returns the interpretations of the constant `id` of `slice`. Only levels with a scale for each index of an ambiguous
// axis have more than one, and integers that are not levels have none.
std::vector<DecodedOperand> decode_operand(const IncrementalExecutor& candidate, const BackwardSlice& slice,
                                           ValueId id);

}  // namespace tensorblame
