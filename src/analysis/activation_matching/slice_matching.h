#pragma once

#include <algorithm>
#include <optional>
#include <span>
#include <utility>
#include <vector>

#include "analysis/activation_matching/tensor_matcher.h"

// A candidate that computes attention heads separately has tensors that equal only a slice of a reference tensor.
// Slices are matched only where ordinary pairing has stopped, because correct heads reconverge without slice matching.
namespace tensorblame {

// Returns the unpaired candidate tensors whose element count no reference tensor has, earliest first. The result is
// empty unless one of them is the output of a contraction or consumes a matched slice.
std::vector<ValueId> find_split_tensors(IncrementalExecutor& reference, const IncrementalExecutor& candidate);

// Returns the unpaired reference tensors whose slices may match candidate tensors.
std::vector<ValueId> find_unsplit_tensors(const IncrementalExecutor& reference);

// Returns the first slice of one of `unsplit_tensors` that has the values of `query`.
std::optional<ScoredMatch> find_matching_slice(const MatchQuery& query, IncrementalExecutor& reference,
                                               std::span<const ValueId> unsplit_tensors);

// Returns at most `max_count` matches, in ascending order of rank.
template <class Rank>
std::vector<TensorMatch> select_top_matches(std::vector<std::pair<Rank, TensorMatch>> ranked_matches,
                                            size_t max_count) {
  std::ranges::stable_sort(ranked_matches, {}, &std::pair<Rank, TensorMatch>::first);
  std::vector<TensorMatch> matches;
  for (size_t index = 0; index < std::min(ranked_matches.size(), max_count); ++index)
    matches.push_back(ranked_matches[index].second);
  return matches;
}

// Returns the reference slices that may correspond to candidate tensor `id`, most likely first.
std::vector<TensorMatch> rank_slice_matches(IncrementalExecutor& reference, const IncrementalExecutor& candidate,
                                            ValueId id);

}  // namespace tensorblame
