#include "analysis/precision/range_events.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <set>

#include "analysis/core/diagnostics.h"
#include "analysis/precision/diagnostics.h"
#include "graph/dependence.h"
#include "kernels/convert.h"
#include "numerics/error_limits.h"
#include "numerics/error_model.h"
#include "numerics/relative_error.h"
#include "tensorblame/error.h"

namespace tensorblame {
namespace {

// A later node is listed as a repeat if the first node has at most this many times as many affected elements.
constexpr int64_t kRepeatedRangeEventDivisor = 4;

enum class RangeEventKind : uint8_t { overflow, saturation, constant, underflow };

struct RangeEvent {
  NodeId node;
  ValueId constant = kNoValue;  // the out-of-range input of `node`, if that input is a constant
};

using RangeEventGroups = std::map<std::pair<RangeEventKind, std::string>, std::vector<RangeEvent>>;

RangeEventGroups group_range_events(const Graph& graph, const ConstantPairs& constants,
                                    const std::vector<NodeLog>& logs) {
  RangeEventGroups groups;
  for (NodeId id = 0; id < std::ssize(logs); ++id) {
    const Node& node = graph.nodes[id];
    const RoundingStatistics& loss = logs[id].loss;
    if (loss.overflow_count > 0) {
      groups[{node.has_trait(kQuantises) ? RangeEventKind::saturation : RangeEventKind::overflow, node.op_type}]
          .push_back({id});
    } else if (loss.underflow_count > 0 && !node.has_trait(kQuantises)) {
      groups[{RangeEventKind::underflow, node.op_type}].push_back({id});
    }
  }
  for (const auto& [id, reference_constant] : constants.out_of_range_values) {
    if (graph.values[id].consumers.empty()) continue;
    const NodeId consumer = graph.values[id].consumers.front();
    groups[{RangeEventKind::constant, graph.nodes[consumer].op_type}].push_back({consumer, id});
  }
  for (auto& [key, events] : groups) std::ranges::stable_sort(events, {}, &RangeEvent::node);
  return groups;
}

// `kind` is overflow, underflow or saturation.
FindingDiagnostics describe_node_event(RangeEventKind kind, const NodeLog& log) {
  const DType type = log.rounded_to.value_or(DType::f32);
  const RoundingStatistics& loss = log.loss;
  if (kind == RangeEventKind::overflow) {
    return {.summary = {diagnostics::kOverflow({diagnostics::kNodeOutput()}, get_dtype_name(type), loss.max_abs_value,
                                               get_dtype_info(type).highest)},
            .evidence = {diagnostics::kOverflowCount(loss.overflow_count)}};
  }
  if (kind == RangeEventKind::underflow) {
    const double min_normal = std::ldexp(1.0, get_dtype_info(type).min_exponent);
    return {.summary = {diagnostics::kUnderflow({diagnostics::kNodeOutput()}, get_dtype_name(type), min_normal)},
            .evidence = {diagnostics::kUnderflowCount(loss.underflow_count, loss.max_abs_value)}};
  }
  FindingDiagnostics saturation{.summary = {diagnostics::kSaturation(loss.max_abs_value)},
                                .evidence = {diagnostics::kSaturationCount(loss.overflow_count)}};
  if (log.clamp_range)
    saturation.summary.push_back(diagnostics::kSaturationRange(log.clamp_range->low, log.clamp_range->high));
  return saturation;
}

class RangeEventEvaluator {
 public:
  RangeEventEvaluator(const ModelInstance& instance, const ConstantPairs& constants, const std::vector<NodeLog>& logs)
      : instance_(instance), constants_(constants), logs_(logs) {}

  // Returns the outputs of an exact run in which only `events` occur, or empty tensors if that run fails.
  Outputs run_with_events(std::span<const RangeEvent> events) const {
    std::set<NodeId> range_limited_nodes;
    std::set<ValueId> unreplaced_constants;
    for (const RangeEvent& event : events)
      event.constant == kNoValue ? range_limited_nodes.insert(event.node) : unreplaced_constants.insert(event.constant);
    const KnownValues reference_constants =
        constants_.get_matched_values_except([&](ValueId id) { return unreplaced_constants.contains(id); });
    const PrecisionPolicy exact_policy = instance_.create_policy({});
    const auto get_precision_config = [&](NodeId id) {
      PrecisionConfig precision = exact_policy(id);
      if (!range_limited_nodes.contains(id)) return precision;
      // Applies only the clamp, because a quantiser's rounding error could be mistaken for saturation error.
      if (instance_.graph.nodes[id].has_trait(kQuantises) && logs_[id].clamp_range) {
        precision.activation_range = logs_[id].clamp_range;
      } else {
        precision.mode = PrecisionConfig::Mode::declared;
      }
      return precision;
    };
    try {
      return instance_.run("testing overflow and underflow", {get_precision_config}, reference_constants);
    } catch (const Error&) {
      return Outputs(instance_.graph.outputs.size());
    }
  }

  // Returns the index of the first event that, with its predecessors, causes an error of at least `error_threshold`.
  size_t find_first_significant_event(std::span<const RangeEvent> events, const Outputs& baseline,
                                      double error_threshold) const {
    size_t low = 0;
    for (size_t high = events.size() - 1; low < high;) {
      const size_t middle = low == 0 && high > 3 ? 0 : (low + high) / 2;  // usually index 0
      if (get_max_error(compute_output_errors(baseline, run_with_events(events.first(middle + 1)))) >=
          error_threshold) {
        high = middle;
      } else {
        low = middle + 1;
      }
    }
    return low;
  }

  Finding create_finding(RangeEventKind kind, std::span<const RangeEvent> events, double output_error) const {
    const RangeEvent& first_event = events.front();
    const Node& node = instance_.graph.nodes[first_event.node];
    Finding finding{
        .cause = Cause::precision, .op_type = node.op_type, .place = get_location(node), .damage = output_error};
    finding.diagnostics = kind == RangeEventKind::constant ? FindingDiagnostics{describe_constant(first_event.constant)}
                                                           : describe_node_event(kind, logs_[first_event.node]);
    // Later nodes of the same type are listed as repeats if a comparable number of elements is affected.
    const auto get_affected_count = [&](const RangeEvent& event) {
      const RoundingStatistics& loss = logs_[event.node].loss;
      return kind == RangeEventKind::underflow ? loss.underflow_count : loss.overflow_count;
    };
    for (const RangeEvent& event : events.subspan(1)) {
      if (kind == RangeEventKind::constant ||
          kRepeatedRangeEventDivisor * get_affected_count(event) >= get_affected_count(first_event)) {
        finding.repeats.push_back(get_location(instance_.graph.nodes[event.node]));
      }
    }
    return finding;
  }

 private:
  Diagnostics describe_constant(ValueId id) const {
    const ValueInfo& value = instance_.graph.values[id];
    const Tensor& reference_constant =
        std::ranges::find(constants_.out_of_range_values, id, &KnownValues::value_type::first)->second.tensor;
    Diagnostics summary = {diagnostics::kConstantOutOfRange(value.name, get_dtype_name(reference_constant.type()))};
    if (reference_constant.count() > kMaxLiteralElementCount || !value.constant) return summary;
    const std::vector<double> expected = to_floats(reference_constant);
    const std::vector<double> actual = to_floats(value.constant);
    summary.push_back(expected.size() == 1 && actual.size() == 1
                          ? diagnostics::kOutOfRangeValue(expected.front(), actual.front())
                          : diagnostics::kOutOfRangeValues(expected, actual));
    return summary;
  }

  const ModelInstance& instance_;
  const ConstantPairs& constants_;
  const std::vector<NodeLog>& logs_;
};

}  // namespace

std::vector<Finding> find_range_errors(const ModelInstance& instance, const ConstantPairs& constants,
                                       const Outputs& exact, const std::vector<NodeLog>& logs,
                                       const std::vector<double>& limits) {
  const RangeEventEvaluator evaluator(instance, constants, logs);
  const RangeEventGroups groups = group_range_events(instance.graph, constants, logs);
  std::vector<RangeEvent> all_events;
  std::vector<RangeEvent> underflows;
  for (const auto& [key, events] : groups) {
    append(all_events, events);
    if (key.first == RangeEventKind::underflow) append(underflows, events);
  }
  if (all_events.empty()) return {};
  const Outputs combined_outputs = evaluator.run_with_events(all_events);
  if (!exceeds_limits(compute_output_errors(exact, combined_outputs), limits)) return {};

  // The baseline differs from `exact` by the error of unmatched weights, which the events do not cause.
  const Outputs baseline = evaluator.run_with_events({});
  const auto measure_errors = [&](std::span<const RangeEvent> events) {
    return compute_output_errors(
        baseline, events.size() == all_events.size() ? combined_outputs : evaluator.run_with_events(events));
  };
  // Nearly every float16 node underflows, so a single run first tests all underflow events together.
  const bool is_underflow_significant = !underflows.empty() && exceeds_limits(measure_errors(underflows), limits);
  std::map<NodeId, Finding> findings;
  for (const auto& [key, events] : groups) {
    if (key.first == RangeEventKind::underflow && !is_underflow_significant) continue;
    const std::vector<double> errors = measure_errors(events);
    if (!exceeds_limits(errors, limits)) continue;
    const double output_error = get_max_error(errors);
    // Small saturation errors and underflow are common, but any overflow that makes the outputs incorrect is reported.
    double error_threshold = std::min(output_error, 1.0) * kMajorityFraction;
    if (key.first == RangeEventKind::overflow) error_threshold = std::min(error_threshold, get_max_error(limits));
    const auto remaining_events =
        std::span(events).subspan(evaluator.find_first_significant_event(events, baseline, error_threshold));
    findings.emplace(remaining_events.front().node,
                     evaluator.create_finding(key.first, remaining_events, output_error));
  }
  // Excludes nodes that only propagate values that are already out of range.
  std::vector<Finding> root_findings;
  for (const auto& [id, finding] : findings) {
    const auto is_inherited = [&](ValueId input) {
      return input != kNoValue && findings.contains(instance.graph.values[input].producer);
    };
    if (std::ranges::none_of(instance.graph.nodes[id].inputs, is_inherited)) root_findings.push_back(finding);
  }
  return root_findings;
}

void set_range_subject(Finding& finding, const Diagnostic& subject) {
  for (Diagnostic& diagnostic : finding.diagnostics.summary) {
    if (!diagnostics::kOverflow.matches(diagnostic) && !diagnostics::kUnderflow.matches(diagnostic)) continue;
    std::ranges::find(diagnostic.fields, "subject", &DiagnosticField::name)->value = Diagnostics{subject};
  }
}

std::vector<NodeId> find_overflowing_nodes(const Graph& graph, const std::vector<NodeLog>& logs) {
  std::vector<NodeId> ids;
  for (NodeId id = 0; id < std::ssize(logs); ++id) {
    if (logs[id].loss.overflow_count > 0 && !graph.nodes[id].has_trait(kQuantises)) ids.push_back(id);
  }
  return ids;
}

std::optional<Diagnostic> describe_benign_overflow(const Graph& graph, const std::vector<NodeLog>& logs) {
  const std::vector<NodeId> ids = find_overflowing_nodes(graph, logs);
  if (ids.empty()) return std::nullopt;
  const Node& node = graph.nodes[ids.front()];
  Diagnostics repeats;
  if (ids.size() > 1) repeats.push_back(diagnostics::kRepeatedInOtherNodes(std::ssize(ids) - 1));
  return diagnostics::kBenignOverflow(node.op_type, node.name,
                                      get_dtype_name(logs[ids.front()].rounded_to.value_or(DType::f32)), repeats);
}

std::optional<Diagnostic> describe_saturation(const Graph& graph, const std::vector<NodeLog>& logs) {
  std::vector<NodeId> ids;
  const auto get_range_ratio = [&](NodeId id) {
    return logs[id].loss.max_abs_value / std::max(-logs[id].clamp_range->low, logs[id].clamp_range->high);
  };
  for (NodeId id = 0; id < std::ssize(logs); ++id) {
    if (graph.nodes[id].has_trait(kQuantises) && logs[id].loss.overflow_count > 0 && logs[id].clamp_range &&
        get_range_ratio(id) > kMinSaturationRangeRatio)
      ids.push_back(id);
  }
  if (ids.empty()) return std::nullopt;
  const NodeId id = std::ranges::max(ids, {}, get_range_ratio);
  Diagnostics repeats;
  if (ids.size() > 1) repeats.push_back(diagnostics::kRepeatedInOtherNodes(std::ssize(ids) - 1));
  return diagnostics::kMinorSaturation(graph.nodes[id].op_type, graph.nodes[id].name, logs[id].loss.max_abs_value,
                                       logs[id].clamp_range->low, logs[id].clamp_range->high, repeats);
}

}  // namespace tensorblame
