#include "analysis/runtime_verification/anomaly_grouping.h"

#include <algorithm>
#include <map>
#include <string>

#include "analysis/activation_matching/incremental_executor.h"
#include "analysis/runtime_verification/anomaly_description.h"
#include "analysis/runtime_verification/diagnostics.h"
#include "support/vector_utils.h"

namespace tensorblame {
namespace {

// A finding lists the nodes of a region up to this size, and only the last node of a larger region.
constexpr size_t kMaxLocalisedRegionNodeCount = 16;

// Anomalies that share an unobserved node are one fault, located in the intersection of their regions.
struct FaultSite {
  std::vector<NodeId> region;
  std::vector<const Anomaly*> anomalies;
};

std::vector<FaultSite> find_fault_sites(const Graph& graph, std::span<const Anomaly> anomalies) {
  const std::vector<ValueCategory> categories = categorise_values(graph);
  std::vector<FaultSite> sites;
  std::map<NodeId, size_t> site_by_node;
  for (const Anomaly& anomaly : anomalies) {
    if (anomaly.kind != Anomaly::Kind::incorrect) continue;
    std::vector<NodeId> region = anomaly.region;
    if (categories[anomaly.value] == ValueCategory::activation) {
      std::erase_if(region, [&](NodeId id) { return !produces_activation(graph.nodes[id], categories); });
    }
    const auto shared_node = std::ranges::find_if(region, [&](NodeId id) { return site_by_node.contains(id); });
    if (shared_node == region.end()) {
      for (const NodeId id : region) site_by_node[id] = sites.size();
      sites.push_back({std::move(region), {&anomaly}});
      continue;
    }
    FaultSite& site = sites[site_by_node[*shared_node]];
    const auto is_outside_region = [&](NodeId id) { return !std::ranges::binary_search(region, id); };
    if (!std::ranges::all_of(site.region, is_outside_region)) std::erase_if(site.region, is_outside_region);
    site.anomalies.push_back(&anomaly);
  }
  return sites;
}

Diagnostic describe_fault_site(const FaultSite& site, std::string_view op_type, const Diagnostic& device) {
  if (site.region.size() == 1) return diagnostics::kIncorrectKernel({device}, op_type);
  if (site.region.size() <= kMaxLocalisedRegionNodeCount)
    return diagnostics::kIncorrectRegion({device}, std::ssize(site.region));
  return diagnostics::kUnlocalisedRuntimeFault({device}, std::ssize(site.region));
}

}  // namespace

Place get_region_location(const Graph& graph, std::span<const NodeId> region) {
  std::vector<const Node*> nodes;
  for (auto id = region.rbegin(); id != region.rend(); ++id) nodes.push_back(&graph.nodes[*id]);
  const auto is_contraction = [](const Node* node) { return node->has_trait(kContraction); };
  move_to_front(nodes, [](const Node* node) { return !is_value_preserving(*node); });
  if (nodes.size() > kMaxLocalisedRegionNodeCount) nodes = {nodes.front()};
  move_to_front(nodes, is_contraction);
  Place location{.scope = nodes.front()->scope, .line = nodes.front()->source_line};
  for (const Node* node : nodes) location.nodes.push_back(node->name);
  return location;
}

std::vector<AnomalyGroup> group_anomalies(const Graph& graph, std::span<const Anomaly> anomalies,
                                          const Diagnostic& device) {
  std::vector<AnomalyGroup> groups;
  std::map<std::string, size_t> index_by_kind;
  for (const FaultSite& site : find_fault_sites(graph, anomalies)) {
    const Place location = get_region_location(graph, site.region);
    std::string kind;
    for (const NodeId id : site.region) kind += graph.nodes[id].op_type + ' ';
    const auto [entry, is_new] = index_by_kind.try_emplace(kind, groups.size());
    if (!is_new) {
      AnomalyGroup& group = groups[entry->second];
      group.finding.repeats.push_back(location);
      group.anomalies.insert(group.anomalies.end(), site.anomalies.begin(), site.anomalies.end());
      continue;
    }
    const auto first_node =
        std::ranges::find(site.region, location.nodes.front(), [&](NodeId id) { return graph.nodes[id].name; });
    Finding finding{.cause = Cause::runtime, .op_type = graph.nodes[*first_node].op_type, .place = location};
    finding.diagnostics = {{describe_fault_site(site, finding.op_type, device)},
                           describe_error(*site.anomalies.front())};
    groups.push_back({std::move(finding), site.anomalies});
  }
  return groups;
}

}  // namespace tensorblame
