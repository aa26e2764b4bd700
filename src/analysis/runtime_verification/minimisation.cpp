#include "analysis/runtime_verification/minimisation.h"

#include <algorithm>

#include "analysis/core/diagnostics.h"
#include "analysis/core/execution_observer.h"
#include "analysis/runtime_verification/accumulator_saturation.h"
#include "analysis/runtime_verification/anomaly_description.h"
#include "analysis/runtime_verification/anomaly_grouping.h"
#include "analysis/runtime_verification/diagnostics.h"
#include "analysis/runtime_verification/kernel_causes.h"
#include "analysis/runtime_verification/padded_errors.h"
#include "analysis/runtime_verification/subgraph_minimiser.h"
#include "numerics/error_model.h"
#include "numerics/kernel_noise.h"
#include "numerics/scaled_distance.h"
#include "numerics/search_limits.h"
#include "support/vector_utils.h"
#include "tensorblame/error.h"

namespace tensorblame {
namespace {

using Status = RuntimeResult::Status;

// Includes the error of approximate kernels, which persists when they run in a larger subgraph.
double get_effective_roundoff(const RuntimeCheckState& state) {
  double roundoff = state.capture.verification.roundoff;
  for (const Anomaly& anomaly : state.capture.verification.anomalies) {
    if (anomaly.kind == Anomaly::Kind::approximate)
      roundoff = std::max(roundoff, std::min(anomaly.error.rms, kMinSignificantRelativeError));
  }
  return roundoff;
}

std::optional<MinimisedSubgraph> minimise_region(const RuntimeCheckState& state, const Anomaly& anomaly,
                                                 Observations observations) {
  observations.insert(anomaly.boundary.begin(), anomaly.boundary.end());
  std::vector<NodeId> nodes = anomaly.region;
  std::erase_if(nodes, [&](NodeId id) { return !std::ranges::binary_search(state.extractor.nodes(), id); });
  return minimise_subgraph(
      state.extractor, *state.options.runtime, nodes, Status::succeeded,
      {.verification = {.roundoff = get_effective_roundoff(state)}, .retained = std::move(observations)}, {});
}

std::optional<MinimisedSubgraph> minimise_full_graph(const RuntimeCheckState& state) {
  return minimise_subgraph(
      state.extractor, *state.options.runtime, state.extractor.nodes(), Status::succeeded,
      {.verification = {.roundoff = get_effective_roundoff(state)}, .retained = state.capture.retained},
      state.options.progress);
}

Finding create_runtime_finding(const RuntimeCheckState& state, const MinimisedSubgraph& minimised_subgraph) {
  // Quantisers fused with a contraction only define its number formats, so they are excluded from the location.
  std::vector<NodeId> nodes = minimised_subgraph.nodes;
  const auto is_contraction = [&](NodeId id) { return state.instance.graph.nodes[id].has_trait(kContraction); };
  if (std::ranges::any_of(nodes, is_contraction)) {
    std::erase_if(nodes, [&](NodeId id) {
      return state.instance.graph.nodes[id].has_trait(kQuantises | kDequantises) && !is_contraction(id);
    });
  }
  Finding finding{.cause = Cause::runtime, .place = get_region_location(state.instance.graph, nodes)};
  finding.op_type = std::ranges::find(state.instance.graph.nodes, finding.place.nodes.front(), &Node::name)->op_type;
  return finding;
}

void store_reproducer(const RuntimeCheckState& state, const Finding& finding,
                      const MinimisedSubgraph& minimised_subgraph) {
  if (state.options.reproducers == nullptr) return;
  const std::optional<Anomaly>& anomaly = minimised_subgraph.anomaly;
  const Graph& subgraph = minimised_subgraph.bound_subgraph.subgraph.graph;
  Reproducer reproducer =
      create_reproducer(finding, minimised_subgraph.bound_subgraph, anomaly ? anomaly->expected : Tensor(),
                        anomaly ? anomaly->observed : Tensor());
  if (!anomaly || subgraph.outputs.size() > 1) {
    reproducer.observed = minimised_subgraph.result.outputs;
    try {
      reproducer.expected = create_instance(subgraph, reproducer.inputs, {}).run("", {make_declared_policy()});
    } catch (const Unsupported&) {
      reproducer.expected.clear();
    }
  }
  state.options.reproducers->push_back(std::move(reproducer));
}

// Returns the anomaly of `minimised_subgraph` with the ids of the full graph.
Anomaly map_anomaly_to_full_graph(const MinimisedSubgraph& minimised_subgraph) {
  const BoundSubgraph& bound_subgraph = minimised_subgraph.bound_subgraph;
  const ExtractedSubgraph& subgraph = bound_subgraph.subgraph;
  Anomaly anomaly = *minimised_subgraph.anomaly;
  anomaly.value =
      subgraph.outputs[std::ranges::find(subgraph.graph.outputs, anomaly.value) - subgraph.graph.outputs.begin()];
  for (NodeId& id : anomaly.region) id = bound_subgraph.nodes[id];
  anomaly.boundary.clear();
  for (size_t index = 0; index < subgraph.inputs.size(); ++index)
    anomaly.boundary[subgraph.inputs[index]] = bound_subgraph.inputs[index];
  return anomaly;
}

// Removes from `anomalies` those that saturating sums explain, and keeps them for the report's notes.
void remove_saturation_anomalies(RuntimeCheckState& state, std::vector<Anomaly>& anomalies) {
  explain_accumulator_saturation(state, anomalies);
  const auto is_explained = [](const Anomaly& anomaly) { return anomaly.kind != Anomaly::Kind::incorrect; };
  std::ranges::copy_if(anomalies, std::back_inserter(state.capture.verification.anomalies), is_explained);
  std::erase_if(anomalies, is_explained);
}

// Returns true if the subgraph has at least half of its error when every tensor is captured. Its nodes are then correct
// whether fused or not, and the subgraph amplifies their permitted errors.
bool is_error_reproduced_without_fusion(const RuntimeCheckState& state, const MinimisedSubgraph& minimised_subgraph) {
  const Anomaly anomaly = map_anomaly_to_full_graph(minimised_subgraph);
  if (minimised_subgraph.nodes.size() == 1 || !anomaly.expected || anomaly.expected.shape() != anomaly.observed.shape())
    return false;
  const ValueId value = anomaly.value;
  std::vector<ValueId> captured_ids = {value};
  for (const NodeId id : minimised_subgraph.nodes) {
    std::ranges::copy_if(state.instance.graph.nodes[id].outputs, std::back_inserter(captured_ids), [&](ValueId output) {
      return output != kNoValue && output != value && state.tensor_types[output];
    });
  }
  const BoundSubgraph unfused =
      state.extractor.extract_with_inputs(minimised_subgraph.nodes, captured_ids, anomaly.boundary);
  const RuntimeResult result = state.options.runtime->run_subgraph(unfused.subgraph.graph, unfused.inputs);
  if (result.status != Status::succeeded || !result.outputs.front()) return false;
  const Tensor unfused_result = convert_runtime_output(result.outputs.front(), state.tensor_types[value]);
  return compute_observed_distance(anomaly.expected, unfused_result).rms >=
         kMajorityFraction * compute_observed_distance(anomaly.expected, anomaly.observed).rms;
}

void record_minimised_fault(ExecutionObserver& observer, const MinimisedSubgraph& minimised_subgraph,
                            Finding& finding) {
  const Anomaly& anomaly = *minimised_subgraph.anomaly;
  const ExtractedSubgraph& subgraph = minimised_subgraph.bound_subgraph.subgraph;
  if (!anomaly.expected) return;
  finding.map = observer.map_error(anomaly.expected, anomaly.observed);
  for (size_t index = 0; index < subgraph.outputs.size(); ++index) {
    if (subgraph.graph.outputs[index] == anomaly.value)
      observer.record_fault(subgraph.outputs[index], anomaly.expected, anomaly.observed);
  }
}

// `segment_anomalies` belong to the incorrect segments; `minimised_subgraph` was derived from the first segment.
bool report_fusion_fault(RuntimeCheckState& state, const std::optional<MinimisedSubgraph>& minimised_subgraph,
                         std::span<const Anomaly> segment_anomalies) {
  if (!minimised_subgraph || minimised_subgraph->anomaly->kind != Anomaly::Kind::incorrect ||
      is_error_reproduced_without_fusion(state, *minimised_subgraph))
    return false;
  std::vector<Anomaly> defects = {map_anomaly_to_full_graph(*minimised_subgraph)};
  remove_saturation_anomalies(state, defects);
  remove_padded_anomalies(state, defects);
  if (defects.empty()) return false;
  Finding finding = create_runtime_finding(state, *minimised_subgraph);
  const int64_t node_count = std::ssize(minimised_subgraph->nodes);
  finding.diagnostics.summary = {node_count == 1 ? diagnostics::kFaultMaskedByCapture()
                                                 : diagnostics::kFusionFault(node_count)};
  finding.diagnostics.evidence = describe_error(*minimised_subgraph->anomaly);
  append(finding.diagnostics.evidence,
         find_kernel_cause(minimised_subgraph->bound_subgraph.subgraph.graph, *minimised_subgraph->anomaly));
  std::vector<const Anomaly*> overlapping;
  for (const Anomaly& anomaly : segment_anomalies) {
    if (std::ranges::find_first_of(anomaly.region, minimised_subgraph->nodes) != anomaly.region.end())
      overlapping.push_back(&anomaly);
  }
  if (overlapping.size() < segment_anomalies.size()) {
    finding.diagnostics.evidence.push_back(
        diagnostics::kDownstreamFaults(std::ssize(segment_anomalies) - std::ssize(overlapping)));
  }
  finding.damage =
      overlapping.empty() ? state.compute_observed_error() : state.measure_output_error(overlapping).value_or(0);
  if (state.instance.observer != nullptr)
    record_minimised_fault(*state.instance.observer, *minimised_subgraph, finding);
  store_reproducer(state, finding, *minimised_subgraph);
  state.report.findings.push_back(std::move(finding));
  return true;
}

Diagnostic describe_failure_scope(const Finding& finding, const std::optional<MinimisedSubgraph>& minimised_subgraph) {
  if (!minimised_subgraph) return diagnostics::kFullModelScope();
  const std::string& node = finding.place.nodes.front();
  if (minimised_subgraph->nodes.size() == 1) return diagnostics::kNodeScope(finding.op_type, node);
  return diagnostics::kSubgraphScope(finding.op_type, node, std::ssize(minimised_subgraph->nodes));
}

FindingDiagnostics describe_runtime_failure(const RuntimeResult& failure, const Diagnostic& scope) {
  if (failure.status == Status::runtime_error)
    return {.summary = {diagnostics::kRuntimeError({scope}, failure.message)}};
  const auto& spec = failure.status == Status::crashed ? diagnostics::kRuntimeCrash : diagnostics::kRuntimeTimeout;
  return {.summary = {spec({scope}, failure.message)}, .evidence = {diagnostics::kRuntimeMessage(failure.message)}};
}

}  // namespace

void report_runtime_failure(RuntimeCheckState& state, const RuntimeResult& failure) {
  state.capture.retained = state.inputs;
  state.report.unchecked_nodes = std::ssize(state.instance.graph.nodes);
  if (failure.status == Status::adapter_error)
    return state.report.diagnostics.unchecked.push_back(diagnostics::kUnsupported(failure.message));
  std::optional<MinimisedSubgraph> minimised_subgraph =
      minimise_subgraph(state.extractor, *state.options.runtime, state.extractor.nodes(), failure.status, state.capture,
                        state.options.progress);
  Finding finding = minimised_subgraph ? create_runtime_finding(state, *minimised_subgraph)
                                       : Finding{.cause = Cause::runtime, .op_type = "the whole model"};
  finding.diagnostics = describe_runtime_failure(minimised_subgraph ? minimised_subgraph->result : failure,
                                                 describe_failure_scope(finding, minimised_subgraph));
  if (minimised_subgraph) store_reproducer(state, finding, *minimised_subgraph);
  if (failure.status == Status::runtime_error) {
    append(state.report.diagnostics.unchecked, finding.diagnostics.summary);
  } else {
    state.report.findings.push_back(std::move(finding));
  }
}

// Flipped rounding ties, or noise that the model amplifies, can mask a faulty fusion at the outputs, but not within a
// short segment.
void find_fusion_fault(RuntimeCheckState& state) {
  if (state.exact.empty() || !state.is_changed_by_capture(get_float32_error_allowance())) return;
  const bool is_quantised =
      std::ranges::any_of(state.instance.graph.nodes, [](const Node& node) { return node.has_trait(kQuantises); });
  // The estimate of a quantised model includes the quantisation error, which a correct runtime reproduces.
  const std::optional<Anomaly::Kind> full_graph_anomaly =
      !is_quantised && state.is_within_rounding_estimate()
          ? std::nullopt
          : state.verify_observed_outputs(get_effective_roundoff(state));
  if (!full_graph_anomaly && !is_quantised && !state.is_changed_by_capture(kMaxUndeclaredOutputError)) return;

  // A fusion that a segment boundary splits at one `offset` is intact at the other offset.
  for (const size_t offset : {size_t{0}, kFusionSegmentLength / 2}) {
    CaptureResult capture =
        capture_intermediates(state.extractor, *state.options.runtime, state.inputs, {kFusionSegmentLength, offset},
                              get_effective_roundoff(state), state.options.progress);
    std::vector<Anomaly>& defects = capture.verification.anomalies;
    std::erase_if(defects, [](const Anomaly& anomaly) { return anomaly.kind != Anomaly::Kind::incorrect; });
    remove_saturation_anomalies(state, defects);
    remove_padded_anomalies(state, defects);
    if (!defects.empty() &&
        report_fusion_fault(state, minimise_region(state, defects.front(), capture.retained), defects))
      return;
  }
  if (!full_graph_anomaly || state.saturation_error) return;  // saturation accounts for the output error
  if (full_graph_anomaly == Anomaly::Kind::narrower_format &&
      std::ranges::count(state.capture.verification.anomalies, Anomaly::Kind::narrower_format, &Anomaly::kind) > 0)
    return;  // the captured tensors already locate that format
  const std::optional<MinimisedSubgraph> minimised_subgraph = minimise_full_graph(state);
  if (report_fusion_fault(state, minimised_subgraph, {})) return;
  if (minimised_subgraph) {
    append(state.report.diagnostics.notes,
           describe_imprecision(minimised_subgraph->bound_subgraph.subgraph.graph, {&*minimised_subgraph->anomaly, 1},
                                diagnostics::kDeviceFusingRuntime()));
    if (minimised_subgraph->anomaly->kind == Anomaly::Kind::incorrect) return;
    state.fused_anomaly = map_anomaly_to_full_graph(*minimised_subgraph);
  } else if (full_graph_anomaly == Anomaly::Kind::incorrect) {
    state.report.diagnostics.unchecked.push_back(diagnostics::kUnexplainedRuntimeError(state.compute_observed_error()));
  }
}

void add_anomaly_reproducer(RuntimeCheckState& state, const Finding& finding, const Anomaly& anomaly) {
  if (state.options.reproducers == nullptr) return;
  if (state.options.runtime == nullptr) {
    const BoundSubgraph bound_subgraph =
        state.extractor.extract_with_inputs(anomaly.region, {&anomaly.value, 1}, anomaly.boundary);
    // A reference trace contains the correct result; a device trace contains the incorrect result.
    const bool is_reference_trace = state.options.trace->is_reference;
    state.options.reproducers->push_back(create_reproducer(finding, bound_subgraph,
                                                           is_reference_trace ? anomaly.observed : anomaly.expected,
                                                           is_reference_trace ? anomaly.expected : anomaly.observed));
    state.options.reproducers->back().runner = Reproducer::Runner::any;
    return;
  }
  // An isolated node may use a different code path in the runtime, so the subgraph's failure must be verified.
  std::optional<MinimisedSubgraph> minimised_subgraph = minimise_region(state, anomaly, state.capture.retained);
  if (!minimised_subgraph) minimised_subgraph = minimise_full_graph(state);
  if (minimised_subgraph) return store_reproducer(state, finding, *minimised_subgraph);
  state.report.diagnostics.notes.push_back(diagnostics::kReproducerNotFound(finding.place.nodes.front()));
}

}  // namespace tensorblame
