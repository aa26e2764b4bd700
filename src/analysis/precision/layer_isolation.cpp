#include "analysis/precision/layer_isolation.h"

#include <algorithm>
#include <set>
#include <utility>

#include "graph/dependence.h"
#include "numerics/relative_error.h"

namespace tensorblame {
namespace {

constexpr size_t kMaxLayerCheckpointBytes = size_t{1} << 28;

// Returns the first consumer of `weight`, skipping data movement nodes.
NodeId find_weight_consumer(const Graph& graph, ValueId weight) {
  NodeId id = kNoNode;
  while (weight != kNoValue && !graph.values[weight].consumers.empty()) {
    id = graph.values[weight].consumers.front();
    const Node& node = graph.nodes[id];
    if (!node.has_trait(kDataMovement | kAlias) || node.has_trait(kGather) || node.outputs.size() != 1) break;
    weight = node.outputs[0];
  }
  return id;
}

// Marks the nodes that depend on `quantisers` or on `weights`, including `quantisers`.
std::vector<bool> find_affected_nodes(const Graph& graph, const std::set<NodeId>& quantisers,
                                      const std::set<ValueId>& weights) {
  std::vector<bool> is_affected(graph.nodes.size());
  const auto is_affected_value = [&](ValueId id) {
    if (id == kNoValue) return false;
    return weights.contains(id) || (graph.values[id].producer != kNoNode && is_affected[graph.values[id].producer]);
  };
  for (NodeId id = 0; id < std::ssize(graph.nodes); ++id)
    is_affected[id] = quantisers.contains(id) || std::ranges::any_of(graph.nodes[id].inputs, is_affected_value);
  return is_affected;
}

int64_t count_value_elements(std::span<const Value> values) {
  int64_t element_count = 0;
  for (const Value& value : values) element_count += value.tensor ? value.tensor.count() : 0;
  return element_count;
}

}  // namespace

std::vector<QuantisedLayer> find_quantised_layers(const Graph& graph, const ConstantPairs& constants) {
  std::map<NodeId, QuantisedLayer> layers;
  for (NodeId id = 0; id < std::ssize(graph.nodes); ++id) {
    const Node& node = graph.nodes[id];
    if (!node.has_trait(kQuantises) || node.inputs.empty() || node.inputs[0] == kNoValue) continue;
    const NodeId producer = node.has_trait(kContraction) ? kNoNode : graph.values[node.inputs[0]].producer;
    const NodeId owner = producer == kNoNode || graph.nodes[producer].has_trait(kQuantises | kAlias) ? id : producer;
    layers.try_emplace(owner, QuantisedLayer{owner}).first->second.quantisers.push_back(id);
  }
  for (const ValueId id : constants.lossy_weights) {
    const NodeId owner = find_weight_consumer(graph, id);
    if (owner != kNoNode) layers.try_emplace(owner, QuantisedLayer{owner}).first->second.weights.push_back(id);
  }
  std::vector<QuantisedLayer> ordered_layers;
  ordered_layers.reserve(layers.size());
  for (auto& [id, layer] : layers) ordered_layers.push_back(std::move(layer));
  return ordered_layers;
}

double LayerIsolator::measure_error(std::span<const QuantisedLayer> layers) {
  const Graph& graph = instance_.graph;
  std::set<NodeId> quantisers;
  std::set<ValueId> weights;
  for (const QuantisedLayer& layer : layers) {
    quantisers.insert(layer.quantisers.begin(), layer.quantisers.end());
    weights.insert(layer.weights.begin(), layer.weights.end());
  }
  for (const auto& [sparse_part, dense_part] : constants_.dense_parts) {
    if (weights.contains(dense_part)) weights.insert(sparse_part);
  }
  const std::vector<bool> is_affected = find_affected_nodes(graph, quantisers, weights);
  KnownValues known_values = constants_.get_matched_values_except([&](ValueId id) { return weights.contains(id); });
  for (const auto& [id, value] : checkpoints_) {
    if (!is_affected[graph.values[id].producer]) known_values.emplace_back(id, value);
  }

  // Float32 error is negligible relative to quantisation error.
  const PrecisionPolicy unquantised_policy = instance_.create_policy({.mode = PrecisionConfig::Mode::approximate});
  const PrecisionPolicy quantised_policy = instance_.create_policy({.mode = PrecisionConfig::Mode::declared});
  RunOptions options{
      [&](NodeId id) { return quantisers.contains(id) ? quantised_policy(id) : unquantised_policy(id); }};
  const std::vector<ValueCategory> categories = categorise_values(graph);
  int64_t run_cost = 0;
  options.on_node_started = [&](NodeId id, std::span<const Value> inputs) {
    if (graph.nodes[id].has_trait(kContraction)) run_cost += count_value_elements(inputs);
  };
  options.on_node_finished = [&](NodeId id, std::span<const Value> outputs, const NodeLog&) {
    run_cost += count_value_elements(outputs);
    for (size_t index = 0; index < outputs.size() && !is_affected[id]; ++index) {
      const ValueId output = graph.nodes[id].outputs[index];
      if (output != kNoValue && categories[output] > ValueCategory::weight &&
          std::ranges::any_of(graph.values[output].consumers, [&](NodeId consumer) { return is_affected[consumer]; }))
        store_checkpoint(output, outputs[index]);
    }
  };
  const Outputs outputs = instance_.run("ranking layers", options, known_values);
  ++run_count_;
  total_cost_ += run_cost;
  max_run_cost_ = std::max(max_run_cost_, run_cost);
  return get_max_error(compute_output_errors(exact_, outputs));
}

void LayerIsolator::store_checkpoint(ValueId id, const Value& value) {
  if (!value.tensor) return;
  const size_t byte_count = value.tensor.count() * sizeof(double);
  if (checkpoint_bytes_ + byte_count <= kMaxLayerCheckpointBytes && checkpoints_.emplace(id, value).second)
    checkpoint_bytes_ += byte_count;
}

}  // namespace tensorblame
