#include "analysis/activation_matching/match_candidates.h"

#include <algorithm>
#include <iterator>

#include "numerics/search_limits.h"

namespace tensorblame {

std::set<ValueId> select_nearest_ids(const std::set<ValueId>& ids, ValueId target, size_t count) {
  auto first = ids.lower_bound(target);
  auto last = first;
  for (size_t index = 0; index < std::min(count, ids.size()); ++index) {
    if (last == ids.end() || (first != ids.begin() && target - *std::prev(first) < *last - target)) {
      --first;
    } else {
      ++last;
    }
  }
  return {first, last};
}

std::vector<ValueId> list_match_candidates(const IncrementalExecutor& executor, ValueId id, int64_t element_count,
                                           IncrementalExecutor& other_executor) {
  const std::set<ValueId>& live_ids = other_executor.get_live_tensors(element_count);
  std::vector<ValueId> ids;
  std::copy_n(live_ids.rbegin(), std::min(live_ids.size(), kMaxMatchCandidates), std::back_inserter(ids));
  if (ids.size() == live_ids.size() || executor.producer(id) == kNoNode) return ids;
  const ValueId first_listed_id = ids.back();
  const Graph& other_graph = other_executor.graph();
  for (const ValueId input : executor.producer_node(id).inputs) {
    if (input == kNoValue || !executor.is_paired(input)) continue;
    const std::vector<NodeId>& consumers = other_graph.values[executor.get_match(input).matched_value].consumers;
    if (consumers.size() >= kMinParallelBranchCount) continue;
    for (const NodeId consumer : consumers) {
      std::ranges::copy_if(other_graph.nodes[consumer].outputs, std::back_inserter(ids),
                           [&](ValueId output) { return output < first_listed_id && live_ids.contains(output); });
    }
  }
  return ids;
}

}  // namespace tensorblame
