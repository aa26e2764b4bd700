#include "analysis/triage/clustering.h"

#include <algorithm>
#include <map>
#include <set>
#include <tuple>

#include "analysis/triage/grouping_limits.h"
#include "analysis/triage/message_normalisation.h"
#include "numerics/search_limits.h"
#include "support/vector_utils.h"

namespace tensorblame {
namespace {

using FailureCases = std::vector<FailureCase>;

size_t count_models(const FailureCases& cases) {
  std::set<int> models;
  for (const FailureCase& failure_case : cases) models.insert(failure_case.model_index);
  return models.size();
}

std::vector<const NodeKind*> collect_case_nodes(const FailureCases& cases) {
  std::vector<const NodeKind*> nodes;
  for (const FailureCase& failure_case : cases) append(nodes, failure_case.nodes);
  return nodes;
}

// Extracts the cases covered by the rule with maximum coverage, unless they belong to one model, which any rule would
// fit.
std::optional<FailureCluster> extract_largest_cluster(FailureCases& cases, const NodeCounts& passing_nodes) {
  std::vector<std::vector<const NodeKind*>> candidate_nodes(cases.size());
  std::ranges::transform(cases, candidate_nodes.begin(), &FailureCase::nodes);
  FailureCluster cluster{.rule = find_max_coverage_rule(candidate_nodes, passing_nodes)};
  if (!cluster.rule) return std::nullopt;
  const auto is_covered = [&](const FailureCase& failure_case) {
    return std::ranges::any_of(failure_case.nodes,
                               [&](const NodeKind* node) { return cluster.rule->covers_node(*node); });
  };
  std::ranges::copy_if(cases, std::back_inserter(cluster.cases), is_covered);
  if (count_models(cluster.cases) < kMinModelsPerCluster) return std::nullopt;
  std::erase_if(cases, is_covered);
  return cluster;
}

FailureCluster make_common_rule_cluster(FailureCases cases, const NodeCounts& passing_nodes) {
  FailureRule rule = find_common_rule(collect_case_nodes(cases), passing_nodes);
  if (rule.covered_passing_count > rule.uncovered_passing_count) {  // the conditions are coincidental
    rule = {.op_type = rule.op_type,
            .covered_passing_count = rule.covered_passing_count + rule.uncovered_passing_count};
  }
  return {.cases = std::move(cases), .rule = std::move(rule)};
}

// Splits the failures of one operator into several clusters only if a few rules cover most of the models.
std::vector<FailureCluster> cluster_operator_failures(const FailureCases& cases, const NodeCounts& passing_nodes) {
  FailureCluster single_cluster = make_common_rule_cluster(cases, passing_nodes);
  if (single_cluster.rule->covered_passing_count == 0) return {std::move(single_cluster)};
  std::vector<FailureCluster> subclusters;
  FailureCases remaining_cases = cases;
  while (subclusters.size() < kMaxClustersPerOperator) {
    std::optional<FailureCluster> subcluster = extract_largest_cluster(remaining_cases, passing_nodes);
    if (!subcluster) break;
    subclusters.push_back(make_common_rule_cluster(std::move(subcluster->cases), passing_nodes));
  }
  if (subclusters.empty() || count_models(remaining_cases) > count_models(cases) / kUncoveredModelDivisor)
    return {std::move(single_cluster)};
  if (!remaining_cases.empty())
    subclusters.push_back(make_common_rule_cluster(std::move(remaining_cases), passing_nodes));
  return subclusters;
}

// Clusters failures for which only outputs were observed, by the nodes that failing models have and passing models
// lack.
std::vector<FailureCluster> cluster_unlocated_failures(FailureCases cases, const NodeCounts& passing_nodes) {
  std::vector<FailureCluster> clusters;
  while (!passing_nodes.empty()) {
    std::optional<FailureCluster> cluster = extract_largest_cluster(cases, passing_nodes);
    if (!cluster) break;
    clusters.push_back(std::move(*cluster));
  }
  if (!cases.empty()) clusters.push_back({.cases = std::move(cases)});
  return clusters;
}

// Clusters `cases` that have the same FailureKind and message key.
std::vector<FailureCluster> cluster_bucket(const FailureCases& cases, const NodeCounts& passing_nodes) {
  const FailureRecord& first_record = *cases.front().record;
  if (!first_record.is_located) return cluster_unlocated_failures(cases, passing_nodes);
  std::map<std::pair<std::string, bool>, FailureCases> cases_by_label;
  for (const FailureCase& failure_case : cases)
    cases_by_label[{failure_case.record->label, failure_case.nodes.empty()}].push_back(failure_case);
  // A runtime that rejects an opset or a type does so for every operator.
  if (const std::vector<const NodeKind*> nodes = collect_case_nodes(cases);
      first_record.kind == FailureKind::runtime_error && cases_by_label.size() > 1 && !nodes.empty()) {
    FailureRule rule = find_common_rule(nodes, passing_nodes);
    if (passing_nodes.empty()) return {{.cases = cases}};
    if (rule.covered_passing_count == 0 && (!rule.op_type.empty() || rule.conditions.size() == 1))
      return {{.cases = cases, .rule = std::move(rule)}};
  }
  std::vector<FailureCluster> clusters;
  for (auto& [key, label_cases] : cases_by_label) {
    if (label_cases.front().nodes.empty()) {
      clusters.push_back({.cases = std::move(label_cases), .label = key.first});
    } else if (first_record.kind == FailureKind::runtime_error) {
      clusters.push_back(make_common_rule_cluster(std::move(label_cases),
                                                  passing_nodes));  // the message already separates distinct bugs
    } else {
      append(clusters, cluster_operator_failures(label_cases, passing_nodes));
    }
  }
  return clusters;
}

std::string get_message_key(const FailureRecord& record) {
  const bool is_message_significant = record.kind == FailureKind::runtime_error || record.kind == FailureKind::crash ||
                                      record.kind == FailureKind::load_error ||
                                      (record.kind == FailureKind::unchecked && record.label.empty());
  if (!is_message_significant) return "";
  if (record.reason.empty()) return normalise_message(record.message);
  return normalise_message(record.context.empty() ? record.reason : record.context + ": " + record.reason);
}

}  // namespace

std::vector<FailureCluster> cluster_failures(const FailureCases& cases, const NodeCounts& passing_nodes) {
  std::map<std::tuple<FailureKind, bool, std::string>, FailureCases> buckets;
  for (FailureCase failure_case : cases) {
    const FailureRecord& record = *failure_case.record;
    FailureCases& bucket = buckets[{record.kind, record.is_located, get_message_key(record)}];
    for (const NodeKind& node : record.nodes) {
      failure_case.nodes.push_back(&node);
      if (!record.is_located) continue;
      bucket.push_back(failure_case);
      failure_case.nodes.clear();
    }
    if (!record.is_located || record.nodes.empty()) bucket.push_back(failure_case);
  }
  std::vector<FailureCluster> clusters;
  for (const auto& [key, bucket] : buckets) append(clusters, cluster_bucket(bucket, passing_nodes));
  return clusters;
}

}  // namespace tensorblame
