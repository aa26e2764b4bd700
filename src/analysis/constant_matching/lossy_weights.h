#pragma once

#include <set>
#include <span>

#include "analysis/constant_matching/constant_index.h"
#include "analysis/constant_matching/constant_matching.h"

// Finds the originals of the candidate's quantised, palettised and pruned weights. Each function updates `pairs`, in
// which a noise of 0 marks a value as already paired.
namespace tensorblame {

// Pairs weights whose outliers are stored in a separate sparse weight with its own contraction.
void pair_split_weights(const Graph& reference, const Graph& candidate, const ConstantIndex& originals,
                        ConstantPairs& pairs);

// Returns the element counts of the compressed weights that remain unmatched.
std::set<int64_t> pair_lossy_weights(const Graph& reference, const Graph& candidate, const ConstantIndex& originals,
                                     ConstantPairs& pairs);

// Pairs palettised and sparse weights up to a scale factor.
void pair_scaled_weights(const Graph& reference, const Graph& candidate, const ConstantIndex& originals,
                         ConstantPairs& pairs);

// Pairs the remaining uniformly quantised weights: see `pair_modified_quantised_weights`.
void pair_modified_weights(const Graph& reference, const Graph& candidate,
                           std::span<const ConstantIndex* const> indices, ConstantPairs& pairs);

// Estimates the noise of the weights that remain unmatched after all passes.
void estimate_lossy_noise(const Graph& reference, const Graph& candidate, ConstantPairs& pairs);

}  // namespace tensorblame
