#include "analysis/activation_matching/slice_matching.h"

#include <algorithm>
#include <cmath>
#include <set>

#include "numerics/scaled_distance.h"
#include "numerics/search_limits.h"
#include "numerics/tensor_sample.h"

namespace tensorblame {
namespace {

// Excludes data movement: the output of a wrong Slice also matches some slice, so such a match is not evidence.
bool is_unpaired_compute_result(const IncrementalExecutor& executor, ValueId id) {
  return !executor.is_paired(id) && executor.producer(id) != kNoNode &&
         !executor.producer_node(id).has_trait(kDataMovement | kAlias) && !executor.sample(id).is_integer;
}

}  // namespace

std::vector<ValueId> find_split_tensors(IncrementalExecutor& reference, const IncrementalExecutor& candidate) {
  std::vector<ValueId> ids = candidate.get_live_tensors();
  std::erase_if(ids, [&](ValueId id) {
    return !is_unpaired_compute_result(candidate, id) ||
           !reference.get_live_tensors(get_element_count(candidate.sample(id).shape)).empty();
  });
  const auto is_contraction = [&](ValueId id) { return candidate.producer_node(id).has_trait(kContraction); };
  const auto follows_contraction = [&](ValueId id) {
    return is_contraction(id) || std::ranges::any_of(candidate.producer_node(id).inputs, [&](ValueId input) {
             return input != kNoValue && candidate.get_match(input).layout.slice;
           });
  };
  if (std::ranges::none_of(ids, follows_contraction)) ids.clear();
  return ids;
}

std::vector<ValueId> find_unsplit_tensors(const IncrementalExecutor& reference) {
  std::vector<ValueId> ids = reference.get_live_tensors();
  std::erase_if(ids, [&](ValueId id) { return !is_unpaired_compute_result(reference, id); });
  return ids;
}

std::optional<ScoredMatch> find_matching_slice(const MatchQuery& query, IncrementalExecutor& reference,
                                               std::span<const ValueId> unsplit_tensors) {
  if (query.sample.is_uniform()) return std::nullopt;
  for (const ValueId id : unsplit_tensors) {
    const ErrorBound error_bound(std::max(query.noise, reference.noise(id)));
    for (LayoutTransform& layout : enumerate_slice_layouts(reference.sample(id).shape, query.sample.shape)) {
      const Tensor slice = layout.apply(reference.get_tensor(id));
      if (compute_sample_error(query.sample, TensorSample(slice, 2), 2) > error_bound.max_error() ||
          compute_sample_error(query.sample, TensorSample(slice)) > error_bound.max_error())
        continue;
      const Distance error = compute_distance(slice, query.tensor);
      if (error_bound.contains(error)) return ScoredMatch{{id, std::move(layout)}, error};
    }
  }
  return std::nullopt;
}

std::vector<TensorMatch> rank_slice_matches(IncrementalExecutor& reference, const IncrementalExecutor& candidate,
                                            ValueId id) {
  std::set<std::pair<ValueId, int64_t>> matched_slices;
  for (ValueId candidate_id = 0; candidate_id < std::ssize(candidate.graph().values); ++candidate_id) {
    const TensorMatch& match = candidate.get_match(candidate_id);
    if (match.layout.slice) matched_slices.emplace(match.matched_value, match.layout.slice->start);
  }
  std::vector<std::pair<std::tuple<bool, int, double>, TensorMatch>> ranked_matches;
  for (const ValueId unsplit_id : find_unsplit_tensors(reference)) {
    for (LayoutTransform& layout :
         enumerate_slice_layouts(reference.sample(unsplit_id).shape, candidate.sample(id).shape)) {
      const double correlation = compute_sample_correlation(
          candidate.sample(id), TensorSample(layout.apply(reference.get_tensor(unsplit_id))));
      const std::tuple rank(matched_slices.contains({unsplit_id, layout.slice->start}),
                            reference.unmatched_depth(unsplit_id) / kSliceRankDepthInterval, -std::abs(correlation));
      ranked_matches.emplace_back(rank, TensorMatch{unsplit_id, std::move(layout)});
    }
  }
  return select_top_matches(std::move(ranked_matches), kMaxSliceMatches);
}

}  // namespace tensorblame
