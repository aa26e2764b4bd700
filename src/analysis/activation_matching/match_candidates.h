#pragma once

#include <set>
#include <vector>

#include "analysis/activation_matching/incremental_executor.h"

// Selects the tensors to compare where a graph has too many live ones to compare them all.
namespace tensorblame {

// Minimum number of unpaired tensors at one unmatched depth that indicates independent branches. A transformer layer
// has at most a few, unless its heads are slices.
inline constexpr size_t kMinParallelBranchCount = 64;

// Maximum number of parallel branches that are compared with all live tensors in vain, in one search; empirical.
inline constexpr size_t kMaxFailedRankingCount = 8;

// Returns the `count` elements of `ids` that are nearest to `target`.
std::set<ValueId> select_nearest_ids(const std::set<ValueId>& ids, ValueId target, size_t count);

// Returns the live tensors of `other_executor` that may equal `id`, which has `element_count` elements: the latest
// ones, and then those that are computed from the matches of its operands.
std::vector<ValueId> list_match_candidates(const IncrementalExecutor& executor, ValueId id, int64_t element_count,
                                           IncrementalExecutor& other_executor);

}  // namespace tensorblame
