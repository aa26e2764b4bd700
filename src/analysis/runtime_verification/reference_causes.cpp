#include "analysis/runtime_verification/reference_causes.h"

#include <fmt/core.h>

#include <algorithm>
#include <map>
#include <set>

#include "analysis/core/model_instance.h"
#include "analysis/root_cause/diagnostics.h"
#include "analysis/runtime_verification/anomaly_description.h"
#include "analysis/runtime_verification/diagnostics.h"
#include "analysis/runtime_verification/kernel_causes.h"
#include "analysis/runtime_verification/region_scalars.h"
#include "graph/dependence.h"
#include "kernels/convert.h"
#include "numerics/error_model.h"
#include "numerics/kernel_noise.h"
#include "numerics/search_limits.h"
#include "tensorblame/error.h"

namespace tensorblame {
namespace {

struct ReferenceCause {
  const Node* node;
  Diagnostic summary;
};

ReferenceCause describe_scalar_cause(const Graph& graph, const ScalarChange& scalar) {
  const Parameter& parameter = scalar.change.parameter;
  const double value = std::get<double>(parameter.value);
  const double expected_value = std::get<double>(scalar.change.value);
  return {&graph.nodes[scalar.node],
          parameter.is_literal()
              ? diagnostics::kLiteralMismatch(parameter.input_index, {diagnostics::kFloatScalar(value)},
                                              {diagnostics::kFloatScalar(expected_value)})
              : diagnostics::kInferredAttributeMismatch(parameter.attribute, fmt::format("{:.6g}", value),
                                                        fmt::format("{:.6g}", expected_value))};
}

// A mistake with which a kernel would compute the trace is a correction of the model.
std::optional<ReferenceCause> find_attribute_cause(const Graph& graph, const Anomaly& anomaly) {
  const Diagnostics mistakes = find_kernel_cause(graph, anomaly);
  const bool is_misread = !mistakes.empty() && diagnostics::kMisreadAttribute.matches(mistakes.front());
  if (!is_misread && (mistakes.empty() || !diagnostics::kIgnoredAttribute.matches(mistakes.front())))
    return std::nullopt;
  const auto get_text = [&](std::string_view name) { return std::get<std::string>(get_field(mistakes.front(), name)); };
  const Diagnostic& location = std::get<Diagnostics>(get_field(mistakes.front(), "node")).front();
  return ReferenceCause{
      &*std::ranges::find(graph.nodes, std::get<std::string>(get_field(location, "node")), &Node::name),
      diagnostics::kInferredAttributeMismatch(get_text("attribute"), get_text("value"),
                                              is_misread ? get_text("effective_value") : "the default")};
}

class ReferenceCauseFinder {
 public:
  ReferenceCauseFinder(const Graph& graph, const Observations& observations)
      : graph_(graph), observations_(observations), categories_(categorise_values(graph)) {}

  // Returns `anomaly` as an incorrect one, with the tensors that verification keeps only for those.
  Anomaly restore_tensors(Anomaly anomaly) const {
    if (anomaly.kind == Anomaly::Kind::incorrect) return anomaly;
    anomaly.kind = Anomaly::Kind::incorrect;
    anomaly.observed = observations_.at(anomaly.value);
    for (const NodeId id : anomaly.region) {
      for (const ValueId input : graph_.nodes[id].inputs) {
        if (observations_.contains(input)) anomaly.boundary[input] = observations_.at(input);
      }
    }
    const KnownValues boundary(anomaly.boundary.begin(), anomaly.boundary.end());
    GraphExecution execution(graph_, boundary, {anomaly.value}, {make_exact_policy(graph_)});
    anomaly.expected = reshape(flatten_value(execution.take_value(anomaly.value)), anomaly.observed.shape());
    anomaly.bound = make_noise_bound(get_kernel_error_allowance(get_unit_roundoff(anomaly.observed.type())));
    return anomaly;
  }

  // Tries the values that other layers needed first, and searches each kind of region without a cause only once.
  std::optional<ReferenceCause> find_cause(const Anomaly& anomaly) {
    if (anomaly.region.size() > kMaxSliceNodeCount) return std::nullopt;
    const RegionScalarSearch search(graph_, anomaly);
    if (const std::optional<ScalarChange> change = search.verify_changes(scalar_changes_))
      return describe_scalar_cause(graph_, *change);
    std::string region_kind;
    for (const NodeId id : anomaly.region) region_kind += graph_.nodes[id].op_type + ' ';
    if (unexplained_region_kinds_.contains(region_kind)) return std::nullopt;
    if (const std::optional<ScalarChange> change = search.fit_scalar())
      return describe_scalar_cause(graph_, scalar_changes_.emplace_back(*change));
    std::optional<ReferenceCause> cause = find_attribute_cause(graph_, anomaly);
    if (!cause) unexplained_region_kinds_.insert(region_kind);
    return cause;
  }

  // Without sums or weights, only its own roundings separate a correct region from the exact result.
  bool is_elementwise_difference(const Anomaly& anomaly) const {
    const auto is_weight = [&](ValueId id) { return id != kNoValue && categories_[id] == ValueCategory::weight; };
    const auto is_elementwise = [&](NodeId id) {
      const Node& node = graph_.nodes[id];
      return !node.has_trait(kContraction | kReduction | kQuantises | kDequantises) &&
             produces_activation(node, categories_) && std::ranges::none_of(node.inputs, is_weight);
    };
    return anomaly.kind == Anomaly::Kind::approximate &&
           anomaly.relative_error > kNoiseMargin * get_float32_error_allowance() &&
           std::ranges::all_of(anomaly.region, is_elementwise);
  }

 private:
  const Graph& graph_;
  const Observations& observations_;
  std::vector<ValueCategory> categories_;
  std::vector<ScalarChange> scalar_changes_;
  std::set<std::string> unexplained_region_kinds_;
};

// Returns the causes by value, and makes each systematic anomaly `incorrect`.
std::map<ValueId, ReferenceCause> find_reference_causes(const Graph& graph, const Observations& observations,
                                                        VerificationResult& verification) {
  ReferenceCauseFinder finder(graph, observations);
  std::map<ValueId, ReferenceCause> causes;
  for (Anomaly& anomaly : verification.anomalies) {
    if (anomaly.kind == Anomaly::Kind::implementation_defined) continue;
    try {
      Anomaly restored_anomaly = finder.restore_tensors(anomaly);
      const std::optional<ReferenceCause> cause = finder.find_cause(restored_anomaly);
      if (cause) causes.emplace(anomaly.value, *cause);
      if (cause || (verification.roundoff == 0 && finder.is_elementwise_difference(anomaly)))
        anomaly = std::move(restored_anomaly);
    } catch (const Error&) {
      // The region has a node that cannot run, which verification reports.
    }
  }
  return causes;
}

void add_to_cause_group(std::vector<AnomalyGroup>& groups, const Anomaly& anomaly, const ReferenceCause& cause) {
  const Place location = get_location(*cause.node);
  const auto group = std::ranges::find(groups, cause.summary, [](const AnomalyGroup& other_group) {
    return other_group.finding.diagnostics.summary.front();
  });
  if (group == groups.end()) {
    groups.push_back(
        {{.op_type = cause.node->op_type, .place = location, .diagnostics = {{cause.summary}, describe_error(anomaly)}},
         {&anomaly},
         true});
    return;
  }
  group->anomalies.push_back(&anomaly);
  Finding& finding = group->finding;
  if (finding.place.nodes != location.nodes && std::ranges::count(finding.repeats, location.nodes, &Place::nodes) == 0)
    finding.repeats.push_back(location);
}

}  // namespace

std::vector<AnomalyGroup> group_reference_anomalies(const Graph& graph, const Observations& observations,
                                                    VerificationResult& verification) {
  std::vector<Anomaly>& anomalies = verification.anomalies;
  const std::map<ValueId, ReferenceCause> causes = find_reference_causes(graph, observations, verification);
  const auto first_with_cause = std::stable_partition(
      anomalies.begin(), anomalies.end(), [&](const Anomaly& anomaly) { return !causes.contains(anomaly.value); });
  std::vector<AnomalyGroup> groups =
      group_anomalies(graph, {anomalies.begin(), first_with_cause}, diagnostics::kDeviceReferenceTrace());
  for (const Anomaly& anomaly : std::span(first_with_cause, anomalies.end()))
    add_to_cause_group(groups, anomaly, causes.at(anomaly.value));
  for (AnomalyGroup& group : groups) group.finding.cause = Cause::graph;
  return groups;
}

}  // namespace tensorblame
