#pragma once

#include <optional>
#include <set>
#include <span>
#include <vector>

#include "analysis/constant_matching/constant_index.h"
#include "analysis/constant_matching/constant_matching.h"
#include "analysis/constant_matching/level_encoding.h"
#include "analysis/constant_matching/quantisation_grid.h"

// Finds the originals of the candidate's uniformly quantised constants. Exact runs then use the original in place of
// the dequantised value, or the original's unrounded levels in place of the integers that an operator consumes.
namespace tensorblame {

// Returns the grid of the output of `decoder`, whose inputs are constant. Returns nullopt if the first input is not
// uniformly quantised, as for palette indices or a sparsity mask.
std::optional<QuantisedTensor> probe_decoder(const Graph& graph, const Node& decoder);

// Returns the grid of the packed weight `id` of `node`, in which each row is contiguous in the file, or nullopt if `id`
// is not packed. Sets `is_transposed` as in PackedWeight.
std::optional<QuantisedTensor> read_packed_grid(const Graph& graph, const Node& node, ValueId id, bool& is_transposed);

QuantisedTensor make_level_grid(const Tensor& levels, const LevelEncoding& encoding);

// Pairs each unpaired quantised constant with an original that is within one step of it. `decoders` are the nodes that
// satisfy `probe_decoder`. Returns the element counts of the constants that remain unmatched.
std::set<int64_t> pair_quantised_weights(const Graph& reference, const Graph& candidate,
                                         std::span<const Node* const> decoders, const ConstantIndex& originals,
                                         ConstantPairs& pairs);

// Pairs the remaining quantised constants with originals that were clipped, rescaled, calibrated or partly overwritten.
// Records the others in `pairs.unmatched_weights`.
void pair_modified_quantised_weights(const Graph& reference, const Graph& candidate,
                                     std::span<const Node* const> decoders,
                                     std::span<const ConstantIndex* const> indices, ConstantPairs& pairs);

}  // namespace tensorblame
