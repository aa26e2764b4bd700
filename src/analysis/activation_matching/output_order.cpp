#include "analysis/activation_matching/output_order.h"

#include <algorithm>
#include <map>

#include "analysis/activation_matching/diagnostics.h"

namespace tensorblame {

void check_output_order(const Graph& reference, const Graph& candidate, std::span<const OutputPair> pairs,
                        Report& report) {
  if (!reference.has_ordered_outputs || !candidate.has_ordered_outputs) return;
  const auto get_reference_name = [&](const OutputPair& pair) {
    return reference.values[reference.outputs[pair.reference]].name;
  };
  const auto get_candidate_name = [&](const OutputPair& pair) {
    return candidate.values[candidate.outputs[pair.candidate]].name;
  };
  std::map<Shape, std::vector<OutputPair>> by_shape;
  for (const OutputPair& pair : pairs) {
    if (get_reference_name(pair) != get_candidate_name(pair))
      by_shape[remove_unit_axes(pair.exact.shape())].push_back(pair);
  }
  for (const auto& [shape, same_shape_pairs] : by_shape) {
    const auto second = std::ranges::is_sorted_until(same_shape_pairs, {}, &OutputPair::reference);
    if (second == same_shape_pairs.end()) continue;
    const OutputPair& first = *std::prev(second);
    const auto describe_order = [&](const auto& spec) {
      return spec(get_candidate_name(first), get_candidate_name(*second), get_reference_name(first),
                  get_reference_name(*second));
    };
    if (same_shape_pairs.size() > 2) {
      report.diagnostics.notes.push_back(describe_order(diagnostics::kReorderedOutputs));
    } else {
      report.diagnostics.unchecked.push_back(describe_order(diagnostics::kSwappedOutputs));
    }
  }
}

}  // namespace tensorblame
