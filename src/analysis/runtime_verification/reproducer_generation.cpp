#include "analysis/runtime_verification/reproducer_generation.h"

#include <algorithm>
#include <set>

#include "analysis/runtime_verification/subgraph_extractor.h"
#include "graph/region.h"
#include "numerics/relative_error.h"

namespace tensorblame {
namespace {

TensorTypeTable trace_tensor_types(const ModelInstance& instance) {
  TensorTypeTable tensor_types(instance.graph.values.size());
  RunOptions options{.precision_policy = instance.create_policy({})};
  options.on_node_finished = [&](NodeId id, std::span<const Value> outputs, const NodeLog&) {
    record_tensor_types(instance.graph.nodes[id], outputs, tensor_types);
  };
  instance.run("creating reproducers", options);
  return tensor_types;
}

Tensor run_bound_subgraph(const BoundSubgraph& bound_subgraph, const PrecisionConfig& precision) {
  const std::vector<Value> inputs(bound_subgraph.inputs.begin(), bound_subgraph.inputs.end());
  return flatten_value(run_graph(bound_subgraph.subgraph.graph, inputs, {[&](NodeId) { return precision; }}).front());
}

// Returns the nodes between `target` and the nearest matched activations, which are appended to `boundary_values`.
std::vector<NodeId> collect_unmatched_region(const Graph& graph, const PairingResult& pairing, ValueId target,
                                             std::vector<ValueId>& boundary_values) {
  const std::vector<ValueCategory> categories = categorise_values(graph);
  const NodeId target_producer = graph.values[target].producer;
  std::set<NodeId> nodes = find_ancestor_nodes(graph, graph.nodes[target_producer].inputs, [&](ValueId id) {
    if (categories[id] != ValueCategory::activation || graph.values[id].producer == kNoNode) return true;
    const bool is_matched = pairing.candidate_matches[id].matched_value != kNoValue;
    if (is_matched) boundary_values.push_back(id);
    return is_matched;
  });
  nodes.insert(target_producer);
  return {nodes.begin(), nodes.end()};
}

}  // namespace

std::vector<Reproducer> create_defect_reproducers(const ModelInstance& candidate,
                                                  const ModelInstance& repaired_instance, const PairingResult& pairing,
                                                  std::span<const Finding> findings) {
  if (findings.empty()) return {};
  const TensorTypeTable tensor_types = trace_tensor_types(candidate);
  const SubgraphExtractor extractor(candidate, tensor_types);
  std::vector<Reproducer> reproducers;
  for (const Finding& finding : findings) {
    const auto fault = std::ranges::find_if(pairing.faults, [&](const Fault& entry) {
      return entry.explanation.finding.place.nodes == finding.place.nodes;
    });
    if (fault == pairing.faults.end() || candidate.graph.values[fault->replacement.target].producer == kNoNode)
      continue;
    const ReplacementSubgraph& replacement = fault->replacement;
    std::vector<ValueId> requested_values;
    const std::vector<NodeId> nodes =
        collect_unmatched_region(candidate.graph, pairing, replacement.target, requested_values);
    const ValueId correct_value =
        replacement.output_index < 0 ? replacement.target : repaired_instance.graph.outputs[replacement.output_index];
    requested_values.push_back(correct_value);
    GraphExecution run(repaired_instance.graph, repaired_instance.inputs, requested_values,
                       {repaired_instance.create_policy({.mode = PrecisionConfig::Mode::declared})});
    Observations values;
    for (const ValueId id : requested_values) values[id] = flatten_value(run.take_value(id));
    const Tensor expected = values.extract(correct_value).mapped();
    const BoundSubgraph bound_subgraph = extractor.extract_with_inputs(nodes, {&replacement.target, 1}, values);
    reproducers.push_back(
        create_reproducer(finding, bound_subgraph, expected,
                          run_bound_subgraph(bound_subgraph, {.mode = PrecisionConfig::Mode::declared})));
    reproducers.back().runner = Reproducer::Runner::any;
  }
  return reproducers;
}

std::vector<Reproducer> create_range_reproducers(const ModelInstance& instance, std::span<const Finding> findings) {
  constexpr double kMinReproducibleError = 0.02;  // a smaller error of one node does not demonstrate the finding
  std::vector<Reproducer> reproducers;
  TensorTypeTable tensor_types;
  for (const Finding& finding : findings) {
    if (finding.cause != Cause::precision || finding.in_reference || finding.place.nodes.empty()) continue;
    const auto node = std::ranges::find(instance.graph.nodes, finding.place.nodes.front(), &Node::name);
    if (node == instance.graph.nodes.end() || node->outputs[0] == kNoValue) continue;
    if (tensor_types.empty()) tensor_types = trace_tensor_types(instance);
    const auto id = static_cast<NodeId>(node - instance.graph.nodes.begin());
    const BoundSubgraph bound_subgraph =
        SubgraphExtractor(instance, tensor_types).extract_with_inputs({&id, 1}, {node->outputs.data(), 1}, {});
    const Tensor expected = run_bound_subgraph(bound_subgraph, {});
    const Tensor observed = run_bound_subgraph(bound_subgraph, {.mode = PrecisionConfig::Mode::declared});
    if (compute_relative_error(expected, observed) < kMinReproducibleError)
      continue;  // cancellation requires more than one node
    reproducers.push_back(create_reproducer(finding, bound_subgraph, expected, observed));
    reproducers.back().runner = Reproducer::Runner::declared;
  }
  return reproducers;
}

}  // namespace tensorblame
