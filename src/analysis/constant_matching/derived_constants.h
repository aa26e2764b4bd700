#pragma once

#include <functional>
#include <optional>
#include <set>
#include <vector>

#include "analysis/constant_matching/constant_index.h"
#include "analysis/constant_matching/constant_matching.h"
#include "analysis/core/layout.h"

namespace tensorblame {

// Returns an empty tensor if the input is absent or is not a constant.
Tensor get_constant_operand(const Graph& graph, const Node& node, size_t input_index);

// Returns the source of `id` before any nodes that have one of `traits`, following their first inputs.
ValueId skip_producers(const Graph& graph, ValueId id, uint32_t traits);

// A weight and a bias with the following normalisation or scale folded in.
struct FoldedWeight {
  Tensor weight;
  Tensor bias;
  std::vector<ValueId> folded_constants;  // the parameters of the folded operators
};
// Returns the folds of the constant `id`. Only a square matrix, whose channel axis is ambiguous, has more than one.
std::vector<FoldedWeight> compute_folds(const Graph& graph, ValueId id);

// Returns the fold of `weight` that `copy` encodes, in the layout of `copy`, or nullopt if `copy` encodes the unfolded
// weight. A near-identity fold resembles rounding or compression, so the choice is weighted by `is_norm_absent`, which
// indicates whether the graph of `copy` lacks the folded constants.
std::optional<FoldedWeight> find_matching_fold(const Graph& graph, ValueId weight, const LayoutTransform& layout,
                                               const Tensor& copy,
                                               const std::function<bool(const FoldedWeight&)>& is_norm_absent);

// Returns the transposed or folded variant of `entry`, a constant of `reference`, that is closest to `copy`. The result
// is empty if no layout satisfies `is_close`.
Tensor find_closest_variant(const Graph& reference, const ConstantPairs& pairs, const ConstantIndex::Entry& entry,
                            const Tensor& copy, const std::function<bool(const Tensor&)>& is_close);

// Indexes the tensors that converters derive from the weights marked in `is_unmatched`: folds, equal slices of a
// fused weight, and concatenations of parallel weights. Includes only tensors whose element count is in
// `element_counts`.
ConstantIndex index_derived_constants(const Graph& graph, const std::vector<bool>& is_unmatched,
                                      const std::set<int64_t>& element_counts);

}  // namespace tensorblame
