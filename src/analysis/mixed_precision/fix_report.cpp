#include "analysis/mixed_precision/fix_report.h"

#include <algorithm>
#include <utility>

#include "analysis/mixed_precision/diagnostics.h"

namespace tensorblame::repair {
namespace {

NodeLabel to_report_label(const Node& node) { return {node.name, node.op_type, node.scope}; }

Diagnostic describe_region(const RangeProfile& profile, const SelectedRegion& region) {
  if (region.error_if_removed == 0 && !region.cause->is_out_of_range())
    return diagnostics::kRegionLowHeadroom(profile.loss(region.cause->value).max_abs_value);
  return describe_precision_loss(profile, *region.cause);
}

std::vector<ExcludedNodes> group_excluded_nodes(const RangeProfile& profile) {
  std::vector<ExcludedNodes> groups;
  for (const auto& [id, reason] : profile.exclusion_reasons()) {
    auto group =
        std::ranges::find(groups, reason, [](const ExcludedNodes& nodes) { return nodes.diagnostics.reason.front(); });
    if (group == groups.end()) group = groups.insert(group, ExcludedNodes{.diagnostics = {.reason = {reason}}});
    group->nodes.push_back(to_report_label(profile.graph().nodes[id]));
  }
  return groups;
}

void record_repair(const RangeProfile& profile, const AssignmentSearchResult& search_result, FixReport& result) {
  const Graph& model = profile.graph();
  result.outcome = search_result.regions.empty() ? FixReport::Outcome::within_budget : FixReport::Outcome::repaired;
  for (const SelectedRegion& region : search_result.regions) {
    HighPrecisionRegion reported_region{.error_if_removed = region.error_if_removed,
                                        .diagnostics = {.reason = {describe_region(profile, region)}}};
    for (const NodeId id : region.nodes) reported_region.nodes.push_back(to_report_label(model.nodes[id]));
    result.regions.push_back(std::move(reported_region));
  }
  if (!result.reference) result.excluded_nodes = group_excluded_nodes(profile);
}

void record_low_headroom(const RangeProfile& profile, const std::vector<PrecisionLoss>& losses,
                         const PrecisionAssignment& assignment, FixReport& result) {
  const Graph& model = profile.graph();
  std::vector<const PrecisionLoss*> low_headroom_losses;
  for (const PrecisionLoss& loss : losses) {
    const bool is_eliminated =
        std::ranges::all_of(loss.required_nodes, [&](NodeId id) { return assignment.high_precision[id]; });
    if (!is_eliminated && has_insufficient_headroom(profile, loss, kSafeHeadroom)) low_headroom_losses.push_back(&loss);
  }
  if (low_headroom_losses.empty()) return;
  const ValueId largest_value_id = std::ranges::max(low_headroom_losses, {}, [&](const PrecisionLoss* loss) {
                                     return profile.loss(loss->value).max_abs_value;
                                   })->value;
  result.diagnostics.notes.push_back(diagnostics::kLowHeadroomTensors(
      get_dtype_name(profile.low_type()), std::ssize(low_headroom_losses), model.values[largest_value_id].name,
      profile.loss(largest_value_id).max_abs_value, kSafeHeadroom));
}

void record_infeasible_repair(const RangeProfile& profile, const std::vector<PrecisionLoss>& losses,
                              FixReport& result) {
  const Graph& model = profile.graph();
  result.outcome = FixReport::Outcome::infeasible;
  std::vector<bool> is_removable(model.nodes.size());
  for (const PrecisionLoss& loss : losses) {
    for (const NodeId id : loss.quantisers) is_removable[id] = true;
  }
  for (NodeId id = 0; id < std::ssize(model.nodes); ++id) {
    const Node& node = model.nodes[id];
    if (!node.has_trait(kQuantises | kPackedWeight) || is_removable[id] || node.outputs.size() > 1) continue;
    result.diagnostics.notes.push_back(diagnostics::kQuantiserNotRemovable(node.op_type, node.name));
    break;
  }
  if (result.reference && !profile.exclusion_reasons().empty() && result.precision != "quantised") {
    const auto& [id, reason] = *profile.exclusion_reasons().begin();
    result.diagnostics.notes.push_back(diagnostics::kNodesRemainLowPrecision(
        model.nodes[id].op_type, model.nodes[id].name, result.precision, {reason}));
  }
}

}  // namespace

void populate_fix_report(const RangeProfile& profile, const std::vector<PrecisionLoss>& losses,
                         const AssignmentSearchResult& search_result, FixReport& result) {
  if (!search_result.meets_budget) return record_infeasible_repair(profile, losses, result);
  record_repair(profile, search_result, result);
  record_low_headroom(profile, losses, search_result.assignment, result);
}

}  // namespace tensorblame::repair
