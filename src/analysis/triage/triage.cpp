#include "analysis/triage/triage.h"

#include <algorithm>
#include <tuple>

#include "analysis/triage/cluster_description.h"
#include "analysis/triage/clustering.h"
#include "analysis/triage/diagnostics.h"
#include "analysis/triage/rules.h"

namespace tensorblame {
namespace {

Verdict find_most_severe_verdict(const std::vector<SuiteModel>& models) {
  for (const Verdict verdict : {Verdict::defect, Verdict::precision, Verdict::inconclusive, Verdict::rounding}) {
    if (std::ranges::count(models, verdict, &SuiteModel::verdict) > 0) return verdict;
  }
  return Verdict::identical;
}

SuiteGroup make_suite_group(const FailureCluster& cluster, const std::vector<SuiteModel>& models) {
  const FailureCase& example = *std::ranges::min_element(cluster.cases, {}, [](const FailureCase& failure_case) {
    const FailureRecord& record = *failure_case.record;
    // A reproducer covers only one of a finding's locations.
    return std::tuple(record.reproducer_directory.empty(), record.nodes.size() > 1, record.reproducer_node_count,
                      record.reproducer_bytes, failure_case.model_node_count);
  });
  const FailureRecord& record = *example.record;
  SuiteGroup group{.kind = record.kind,
                   .example_index = example.model_index,
                   .reproducer_directory = record.reproducer_directory,
                   .diagnostics = describe_cluster(cluster, record, models[example.model_index].name)};
  for (const FailureCase& failure_case : cluster.cases) {
    if (group.model_indices.empty() || group.model_indices.back() != failure_case.model_index)
      group.model_indices.push_back(failure_case.model_index);
    if (group.kind == FailureKind::rounding)
      group.required_tolerance =
          std::max(group.required_tolerance, models[failure_case.model_index].required_tolerance);
  }
  if (group.kind == FailureKind::rounding) group.op_type = cluster.label;
  if (!cluster.rule) return group;
  group.op_type = cluster.rule->op_type;
  group.conditions = cluster.rule->conditions;
  return group;
}

}  // namespace

void Triage::add_result(ModelResult model_result) {
  Report& report = model_result.report;
  for (const auto& [kind, count] : model_result.passing_nodes) passing_nodes_[add_derived_features(kind)] += count;
  for (FailureRecord& record : model_result.failures)
    std::ranges::transform(record.nodes, record.nodes.begin(), add_derived_features);
  if (!model_result.runtime.empty()) runtimes_.insert(model_result.runtime);
  entries_.push_back({.model = {.name = std::move(model_result.name),
                                .path = std::move(report.candidate.path),
                                .verdict = report.verdict,
                                .match_counts = model_result.match_counts,
                                .required_tolerance = model_result.required_tolerance,
                                .findings = std::move(report.findings),
                                .unchecked = std::move(report.unchecked),
                                .gate_failures = std::move(report.gate_failures),
                                .elapsed_seconds = model_result.elapsed_seconds,
                                .analysis_seconds = model_result.analysis_seconds,
                                .is_cached = model_result.is_cached,
                                .diagnostics = {.unchecked = std::move(report.diagnostics.unchecked),
                                                .gate_failures = std::move(report.diagnostics.gate_failures)}},
                      .failures = std::move(model_result.failures),
                      .node_count = report.candidate.nodes});
}

SuiteReport Triage::build_report() && {
  std::ranges::sort(entries_, [](const Entry& a, const Entry& b) { return a.model.name < b.model.name; });
  SuiteReport report{.runtimes = {runtimes_.begin(), runtimes_.end()}};
  std::vector<FailureCase> cases;
  report.models.reserve(entries_.size());
  for (Entry& entry : entries_) {
    for (const FailureRecord& record : entry.failures) {
      cases.push_back({.model_index = static_cast<int>(report.models.size()),
                       .model_node_count = entry.node_count,
                       .record = &record});
    }
    report.models.push_back(std::move(entry.model));
  }
  for (const FailureCluster& cluster : cluster_failures(cases, passing_nodes_))
    report.groups.push_back(make_suite_group(cluster, report.models));
  std::ranges::stable_sort(report.groups, {}, [](const SuiteGroup& group) {
    return std::pair(-std::ssize(group.model_indices), group.kind);
  });
  for (int index = 0; index < std::ssize(report.groups); ++index) {
    for (const int model_index : report.groups[index].model_indices)
      report.models[model_index].group_indices.push_back(index);
  }
  report.verdict = find_most_severe_verdict(report.models);
  if (std::ranges::any_of(report.models,
                          [](const SuiteModel& model) { return model.path.empty() && model.match_counts; })) {
    report.diagnostics.notes.push_back(diagnostics::kResultsFromLogLines());
  }
  return report;
}

}  // namespace tensorblame
