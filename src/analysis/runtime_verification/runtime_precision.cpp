#include "analysis/runtime_verification/runtime_precision.h"

#include <algorithm>
#include <utility>

#include "analysis/runtime_verification/anomaly_description.h"
#include "analysis/runtime_verification/anomaly_grouping.h"
#include "analysis/runtime_verification/diagnostics.h"
#include "analysis/runtime_verification/simulation_run.h"
#include "numerics/error_model.h"
#include "numerics/kernel_noise.h"
#include "numerics/relative_error.h"
#include "tensorblame/error.h"

namespace tensorblame {
namespace {

std::string_view get_precision_option_key(NarrowFormat format) {
  if (format == NarrowFormat::truncated_integers) return {};
  if (format == NarrowFormat::int16_sums) return "int16_sums";
  if (format == NarrowFormat::int8_weights) return "int8_weights";
  return format == NarrowFormat::int8_activations ? "int8_activations" : "float";
}

// An operator with a packed weight lets the model itself select integer arithmetic for the activations.
bool is_undeclared_format(const Graph& graph, const Anomaly& anomaly) {
  return anomaly.kind == Anomaly::Kind::narrower_format &&
         !(anomaly.format == NarrowFormat::int8_activations &&
           graph.nodes[anomaly.region.back()].has_trait(kPackedWeight));
}

// Returns the region of the first captured tensor from which exact arithmetic leads to half of the observed output
// error, or an empty region if the captured tensors do not reproduce that error.
std::vector<NodeId> find_first_damaging_region(const RuntimeCheckState& state) {
  const Graph& graph = state.instance.graph;
  KnownValues captured_values(state.capture.retained.begin(), state.capture.retained.end());
  std::erase_if(captured_values, [&](const auto& entry) { return graph.values[entry.first].producer == kNoNode; });
  std::ranges::stable_sort(captured_values, {}, [&](const auto& entry) { return graph.values[entry.first].producer; });
  const double min_error = std::min(state.compute_observed_error(), 1.0) * kMajorityFraction;
  const auto is_harmless = [&](const auto& last_entry) {
    const KnownValues prefix(std::as_const(captured_values).data(), &last_entry + 1);
    try {
      const Outputs outputs = state.instance.run("confirming findings", {state.instance.create_policy({})}, prefix);
      return get_max_error(compute_output_errors(state.exact, outputs)) < min_error;
    } catch (const Error&) {
      return false;  // a captured value changes a shape
    }
  };
  const auto first_damaging = std::ranges::partition_point(std::as_const(captured_values), is_harmless);
  if (first_damaging == captured_values.end()) return {};
  return ObservedInputGraph(graph, state.capture.retained).collect_region(first_damaging->first);
}

Finding create_precision_finding(const RuntimeCheckState& state, std::span<const NodeId> region,
                                 const Diagnostic& device) {
  const Graph& graph = state.instance.graph;
  const Place location = get_region_location(graph, region);
  return {.cause = Cause::precision,
          .op_type = std::ranges::find(graph.nodes, location.nodes.front(), &Node::name)->op_type,
          .place = location,
          .damage = state.compute_observed_error(),
          .diagnostics = {.summary = {diagnostics::kInsufficientRuntimePrecision({device})}}};
}

}  // namespace

std::optional<Finding> find_runtime_precision_loss(const RuntimeCheckState& state, double declared_error,
                                                   const Diagnostic& device) {
  const double observed_error = state.compute_observed_error();
  // The error of saturation is measured in isolation, so quantisation noise does not mask it.
  const bool has_saturation_damage = is_damaged_by_runtime(state.saturation_error.value_or(0), 0);
  if (!has_saturation_damage && !is_damaged_by_runtime(observed_error, declared_error)) return std::nullopt;
  std::vector<Anomaly> anomalies = state.capture.verification.anomalies;
  if (state.fused_anomaly) anomalies.push_back(*state.fused_anomaly);
  std::ranges::stable_sort(anomalies, std::greater<>(), [](const Anomaly& anomaly) { return anomaly.error.rms; });

  const auto narrow_anomaly = std::ranges::find_if(anomalies, [&](const Anomaly& anomaly) {
    if (has_saturation_damage) return anomaly.format == NarrowFormat::int16_sums;
    return is_undeclared_format(state.instance.graph, anomaly) ||
           (anomaly.kind == Anomaly::Kind::narrower_format && observed_error > kMaxOutputRelativeError);
  });
  if (narrow_anomaly != anomalies.end()) {
    Finding finding = create_precision_finding(state, narrow_anomaly->region, device);
    if (has_saturation_damage) finding.damage = *state.saturation_error;
    Diagnostics& evidence = finding.diagnostics.evidence;
    evidence.push_back(diagnostics::kUndeclaredFormat({describe_narrow_format(narrow_anomaly->format)}));
    if (state.options.runtime == nullptr || !is_undeclared_format(state.instance.graph, *narrow_anomaly))
      return finding;
    const std::string option =
        state.options.runtime->get_precision_option(get_precision_option_key(narrow_anomaly->format));
    if (!option.empty()) evidence.push_back(diagnostics::kRuntimePrecisionOption(option));
    return finding;
  }

  // An error that is small beside its tensor, such as a tail that is flushed to zero, can be large beside its element.
  // It is a finding only if the model's measured noise does not explain the outputs, and no other anomaly does.
  const auto is_approximation = [](const Anomaly& anomaly) { return anomaly.kind == Anomaly::Kind::approximate; };
  const auto approximation = std::ranges::find_if(anomalies, is_approximation);
  const bool has_large_approximation_error =
      approximation != anomalies.end() && observed_error > kMaxOutputRelativeError;
  if ((!std::ranges::all_of(anomalies, is_approximation) && !has_large_approximation_error) ||
      !state.verify_observed_outputs(state.capture.verification.roundoff))
    return std::nullopt;
  std::vector<NodeId> region = find_first_damaging_region(state);
  if (region.empty() && approximation != anomalies.end()) region = approximation->region;
  if (region.empty()) return std::nullopt;
  return create_precision_finding(state, region, device);
}

}  // namespace tensorblame
