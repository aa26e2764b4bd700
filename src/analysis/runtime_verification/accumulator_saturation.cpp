#include "analysis/runtime_verification/accumulator_saturation.h"

#include <algorithm>

#include "analysis/constant_matching/derived_constants.h"
#include "analysis/runtime_verification/pair_saturation.h"
#include "analysis/runtime_verification/subgraph_minimiser.h"
#include "kernels/convert.h"
#include "kernels/elementwise.h"
#include "numerics/tensor_reductions.h"

namespace tensorblame {
namespace {

// The largest magnitude of an int8 weight for which two products with uint8 activations fit in int16.
constexpr double kMaxNonSaturatingWeight = 64;

// Clamps the int8 operands of contractions, other than the first operand. Returns true if any element changed.
bool clamp_int8_weights(BoundSubgraph& bound_subgraph) {
  Graph& graph = bound_subgraph.subgraph.graph;
  bool is_changed = false;
  for (const Node& node : graph.nodes) {
    for (size_t input_index = 1; input_index < node.inputs.size() && node.has_trait(kContraction); ++input_index) {
      const ValueId source = skip_producers(graph, node.inputs[input_index], kDequantises | kDataMovement | kAlias);
      if (source == kNoValue) continue;
      const auto input = std::ranges::find(graph.inputs, source);
      Tensor& weight = input == graph.inputs.end() ? graph.values[source].constant
                                                   : bound_subgraph.inputs[input - graph.inputs.begin()];
      if (!weight || weight.type() != DType::i8 || weight.rank() < 2 || weight.count() == 0 ||
          compute_max_magnitude(weight) <= kMaxNonSaturatingWeight)
        continue;
      weight = encode_tensor(as_ints(clamp(weight, -kMaxNonSaturatingWeight, kMaxNonSaturatingWeight)), DType::i8);
      is_changed = true;
    }
  }
  return is_changed;
}

bool is_caused_by_saturation(const RuntimeCheckState& state, const Anomaly& anomaly) {
  if (matches_pair_saturation(state.instance, anomaly)) return true;
  if (state.options.runtime == nullptr) return false;
  std::vector<NodeId> nodes = anomaly.region;
  std::erase_if(nodes, [&](NodeId id) { return !std::ranges::binary_search(state.extractor.nodes(), id); });
  if (std::ranges::none_of(nodes, [&](NodeId id) { return state.instance.graph.nodes[id].has_trait(kContraction); }))
    return false;
  const BoundSubgraph original = state.extractor.extract_with_inputs(nodes, {&anomaly.value, 1}, anomaly.boundary);
  BoundSubgraph clamped = original;
  if (!clamp_int8_weights(clamped)) return false;
  // Returns nullopt if the runtime returns no result.
  const auto is_incorrect = [&](const BoundSubgraph& subgraph) -> std::optional<bool> {
    const RuntimeResult result = state.options.runtime->run_subgraph(subgraph.subgraph.graph, subgraph.inputs);
    if (result.status != RuntimeResult::Status::succeeded || !result.outputs.front()) return std::nullopt;
    const std::vector<Anomaly> anomalies = verify_subgraph_outputs(
        state.extractor, subgraph, result.outputs, state.capture.verification.roundoff, nodes.size() > 1);
    return std::ranges::count(anomalies, Anomaly::Kind::incorrect, &Anomaly::kind) > 0;
  };
  return is_incorrect(clamped) == false && is_incorrect(original) == true;
}

}  // namespace

void explain_accumulator_saturation(RuntimeCheckState& state, std::span<Anomaly> anomalies) {
  std::vector<const Anomaly*> saturated_anomalies;
  for (Anomaly& anomaly : anomalies) {
    if (anomaly.kind != Anomaly::Kind::incorrect || !is_caused_by_saturation(state, anomaly)) continue;
    anomaly.kind = Anomaly::Kind::narrower_format;
    anomaly.format = NarrowFormat::int16_sums;
    std::erase_if(anomaly.region, [&](NodeId id) { return !state.instance.graph.nodes[id].has_trait(kContraction); });
    saturated_anomalies.push_back(&anomaly);
  }
  if (saturated_anomalies.empty()) return;
  state.saturation_error =
      std::max(state.saturation_error.value_or(0), state.measure_output_error(saturated_anomalies).value_or(0));
}

}  // namespace tensorblame
