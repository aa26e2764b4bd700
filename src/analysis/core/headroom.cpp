#include "analysis/core/headroom.h"

#include <algorithm>
#include <set>
#include <utility>

#include "analysis/core/diagnostics.h"
#include "support/vector_utils.h"

namespace tensorblame {

std::vector<Headroom> measure_headroom(const Graph& graph, const std::vector<NodeLog>& logs) {
  std::vector<Headroom> entries;
  for (size_t id = 0; id < logs.size(); ++id) {
    const Node& node = graph.nodes[id];
    const NodeLog& log = logs[id];
    const auto add_entry = [&](DType type, std::string_view intermediate, const RoundingStatistics& loss) {
      if (!is_float(type) || get_dtype_info(type).bits >= 32 || !(loss.max_abs_value > 0) || node.has_trait(kQuantises))
        return;
      entries.push_back({node.name, node.op_type, std::string(get_dtype_name(type)), std::string(intermediate),
                         loss.max_abs_value, get_dtype_info(type).highest / loss.max_abs_value, loss.overflow_count,
                         loss.underflow_count});
    };
    if (log.rounded_to) add_entry(*log.rounded_to, "", log.loss);
    if (log.intermediate_maximum)
      add_entry(log.intermediate_maximum->type, log.intermediate_maximum->stage,
                {.max_abs_value = log.intermediate_maximum->max_abs_value});
  }
  std::ranges::stable_sort(entries, {}, &Headroom::headroom);
  return entries;
}

void merge_headroom(std::vector<Headroom>& merged_headroom, std::vector<Headroom> additional_headroom) {
  append(additional_headroom, std::exchange(merged_headroom, {}));
  std::ranges::stable_sort(additional_headroom, {}, &Headroom::headroom);
  std::set<std::pair<std::string, std::string>> visited_keys;
  for (Headroom& entry : additional_headroom) {
    if (visited_keys.emplace(entry.node, entry.inner).second) merged_headroom.push_back(std::move(entry));
  }
}

std::optional<Diagnostic> describe_intermediate_overflow(const std::vector<Headroom>& headroom) {
  const auto is_overflowing = [](const Headroom& entry) { return !entry.inner.empty() && entry.headroom < 1; };
  const auto minimum_entry = std::ranges::find_if(headroom, is_overflowing);
  if (minimum_entry == headroom.end()) return std::nullopt;
  const int64_t other_count = std::ranges::count_if(headroom, is_overflowing) - 1;
  Diagnostics repeats;
  if (other_count > 0) repeats.push_back(diagnostics::kRepeatedInOtherNodes(other_count));
  return diagnostics::kIntermediateOverflow(minimum_entry->op_type, minimum_entry->node, minimum_entry->inner,
                                            minimum_entry->dtype, minimum_entry->largest, repeats);
}

}  // namespace tensorblame
