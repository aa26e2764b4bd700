#include "analysis/mixed_precision/losses.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <numeric>
#include <set>

#include "analysis/mixed_precision/diagnostics.h"
#include "analysis/precision/range_events.h"
#include "numerics/error_model.h"

namespace tensorblame::repair {
namespace {

class LossFinder {
 public:
  explicit LossFinder(const RangeProfile& profile)
      : profile_(profile), graph_(profile.graph()), consumers_(graph_.values.size()) {
    for (NodeId id = 0; id < std::ssize(graph_.nodes); ++id) {
      const Node& node = graph_.nodes[id];
      for (size_t port_index = 0; port_index < node.inputs.size() && profile.role(id) == ConversionRole::convertible;
           ++port_index) {
        if (profile.is_convertible_input(id, port_index))
          consumers_[profile.source(node.inputs[port_index])].push_back(id);
      }
    }
  }

  // Adds the loss from rounding value `id`. To eliminate the loss, the producer and all arithmetic consumers must use
  // float32.
  void add_rounding_loss(ValueId id) {
    const NodeId producer = graph_.values[id].producer;
    const bool is_produced_in_low_type = producer != kNoNode && get_convertible_outputs(producer).contains(id);
    if (profile_.source(id) != id || (is_produced_in_low_type && is_data_movement(producer))) return;
    const bool is_recoverable = is_produced_in_low_type || profile_.type(id) == DType::f32 ||
                                (graph_.values[id].constant && profile_.reference_constant(id));
    const RoundingStatistics& measured_loss = profile_.loss(id);
    const bool is_lossless = measured_loss.overflow_count == 0 && measured_loss.error_square_sum == 0;
    if (!is_recoverable || is_lossless || (!is_produced_in_low_type && consumers_[id].empty())) return;
    std::set<NodeId> required_nodes;
    if (is_produced_in_low_type) required_nodes.insert(producer);
    for (std::vector<ValueId> worklist = {id}; !worklist.empty();) {
      const ValueId value_id = worklist.back();
      worklist.pop_back();
      for (const NodeId consumer : consumers_[value_id]) {
        if (!required_nodes.insert(consumer).second || !is_data_movement(consumer)) continue;
        std::ranges::copy(get_convertible_outputs(consumer), std::back_inserter(worklist));
      }
    }
    losses_.push_back(
        {.kind = classify_loss(id), .value = id, .required_nodes = {required_nodes.begin(), required_nodes.end()}});
  }

  void add_quantiser_loss(NodeId id) {
    if (const std::vector<NodeId> qdq_nodes = find_removable_qdq_nodes(id); !qdq_nodes.empty()) {
      losses_.push_back({PrecisionLoss::Kind::quantiser, graph_.nodes[id].inputs[0], qdq_nodes, qdq_nodes});
    }
  }

  // ONNX Runtime requantises a layer that has float weights between quantisers, so the layer's output must also be
  // unquantised.
  void add_weight_loss(NodeId id) {
    const Node& node = graph_.nodes[id];
    PrecisionLoss loss{.kind = PrecisionLoss::Kind::quantiser};
    for (const ValueId input : node.inputs) {
      const NodeId producer = input == kNoValue ? kNoNode : graph_.values[input].producer;
      if (producer == kNoNode || !is_standalone_node(producer, kDequantises) || !profile_.reference_constant(input))
        continue;
      loss.quantisers.push_back(producer);
      if (loss.value == kNoValue) loss.value = input;
    }
    if (loss.quantisers.empty() || node.has_trait(kQuantises | kDequantises)) return;
    loss.required_nodes = loss.quantisers;
    loss.required_nodes.push_back(id);
    NodeId successor = get_single_consumer(id);
    if (successor != kNoNode && graph_.nodes[successor].has_trait(kClamps) &&
        !find_removable_qdq_nodes(get_single_consumer(successor)).empty()) {
      loss.required_nodes.push_back(successor);
      successor = get_single_consumer(successor);
    }
    append(loss.required_nodes, find_removable_qdq_nodes(successor));
    losses_.push_back(std::move(loss));
  }

  void add_dequantised_equivalent_loss(NodeId id) {
    const auto* replacement = profile_.find_dequantised_equivalent(id);
    if (replacement == nullptr || replacement->first->nodes.front() != id) return;
    const DequantisedEquivalent& equivalent = *replacement->first;
    if (std::ranges::any_of(equivalent.nodes,
                            [&](NodeId node_id) { return profile_.role(node_id) != ConversionRole::fixed; }))
      return;
    losses_.push_back({PrecisionLoss::Kind::quantiser, equivalent.contraction.inputs[get_weight_index(equivalent)],
                       equivalent.nodes, equivalent.nodes});
  }

  std::vector<PrecisionLoss> take_losses() { return std::move(losses_); }

 private:
  std::set<ValueId> get_convertible_outputs(NodeId id) const {
    std::set<ValueId> outputs;
    for (size_t port_index = 0;
         port_index < graph_.nodes[id].outputs.size() && profile_.role(id) == ConversionRole::convertible;
         ++port_index) {
      if (profile_.is_convertible_output(id, port_index)) outputs.insert(graph_.nodes[id].outputs[port_index]);
    }
    return outputs;
  }

  bool is_data_movement(NodeId id) const {
    const Node& node = graph_.nodes[id];
    for (size_t port_index = 0; port_index < node.inputs.size() && node.has_trait(kDataMovement); ++port_index) {
      if (profile_.is_convertible_input(id, port_index)) return true;
    }
    return false;
  }

  PrecisionLoss::Kind classify_loss(ValueId id) const {
    const RoundingStatistics& measured_loss = profile_.loss(id);
    // The square of an activation fits in float32, or the model could not normalise it.
    const bool is_mask = measured_loss.max_abs_value > std::sqrt(get_dtype_info(DType::f32).highest);
    if (measured_loss.overflow_count > 0) return is_mask ? PrecisionLoss::Kind::mask : PrecisionLoss::Kind::overflow;
    return profile_.is_representable(id) ? PrecisionLoss::Kind::rounding : PrecisionLoss::Kind::underflow;
  }

  bool is_standalone_node(NodeId id, Trait trait) const {
    const Node& node = graph_.nodes[id];
    return node.has_trait(trait) && !node.has_trait(kContraction) && profile_.role(id) != ConversionRole::opaque &&
           node.outputs.size() == 1 && !node.inputs.empty() && profile_.type(node.inputs[0]) &&
           profile_.type(node.outputs[0]);
  }

  NodeId get_single_consumer(NodeId id) const {
    const std::vector<ValueId>& outputs = graph_.nodes[id].outputs;
    if (outputs.size() != 1 || outputs[0] == kNoValue || graph_.values[outputs[0]].consumers.size() != 1)
      return kNoNode;
    return graph_.values[outputs[0]].consumers.front();
  }

  // Returns quantiser `id` followed by its consumers if all of them are matching dequantisers; otherwise an empty
  // vector.
  std::vector<NodeId> find_removable_qdq_nodes(NodeId id) const {
    if (id == kNoNode || !is_standalone_node(id, kQuantises)) return {};
    const Node& node = graph_.nodes[id];
    const DType type = *profile_.type(node.inputs[0]);
    std::vector<NodeId> nodes = graph_.values[node.outputs[0]].consumers;
    const auto is_matching_dequantiser = [&](NodeId consumer) {
      const Node& consumer_node = graph_.nodes[consumer];
      return is_standalone_node(consumer, kDequantises) && consumer_node.inputs[0] == node.outputs[0] &&
             profile_.type(consumer_node.outputs[0]) == type;
    };
    if (nodes.empty() || !std::ranges::all_of(nodes, is_matching_dequantiser) ||
        std::ranges::count(graph_.outputs, node.outputs[0]) > 0) {
      return {};
    }
    nodes.insert(nodes.begin(), id);
    return nodes;
  }

  const RangeProfile& profile_;
  const Graph& graph_;
  std::vector<std::vector<NodeId>> consumers_;  // for each value, the consumers that determine its type
  std::vector<PrecisionLoss> losses_;
};

Diagnostic describe_tensor(const Graph& graph, ValueId id) {
  const ValueInfo& value = graph.values[id];
  if (value.producer == kNoNode)
    return value.constant ? diagnostics::kConstantTensor(value.name) : diagnostics::kInputTensor(value.name);
  return diagnostics::kComputedTensor(graph.nodes[value.producer].op_type, graph.nodes[value.producer].name);
}

}  // namespace

std::vector<PrecisionLoss> find_precision_losses(const RangeProfile& profile, bool include_quantisers) {
  const Graph& graph = profile.graph();
  LossFinder finder(profile);
  std::vector<bool> visited(graph.values.size());
  const auto visit_value = [&](ValueId id) {
    if (id == kNoValue || visited[id]) return;
    visited[id] = true;
    finder.add_rounding_loss(id);
  };
  for (NodeId id = 0; id < std::ssize(graph.nodes); ++id) {
    std::ranges::for_each(graph.nodes[id].inputs, visit_value);
    if (include_quantisers && profile.role(id) != ConversionRole::opaque) {
      finder.add_dequantised_equivalent_loss(id);
      finder.add_weight_loss(id);
      finder.add_quantiser_loss(id);
    }
    std::ranges::for_each(graph.nodes[id].outputs, visit_value);
  }
  return finder.take_losses();
}

Diagnostic describe_precision_loss(const RangeProfile& profile, const PrecisionLoss& loss) {
  const Graph& graph = profile.graph();
  const std::string_view low_type_name = get_dtype_name(profile.low_type());
  const Diagnostics tensor = {describe_tensor(graph, loss.value)};
  const double max_abs_value = profile.loss(loss.value).max_abs_value;
  switch (loss.kind) {
    case PrecisionLoss::Kind::overflow:
    case PrecisionLoss::Kind::mask:
      return diagnostics::kRegionOverflow(tensor, low_type_name, max_abs_value);
    case PrecisionLoss::Kind::underflow:
      return diagnostics::kRegionUnderflow(tensor, low_type_name, max_abs_value);
    case PrecisionLoss::Kind::rounding:
      return diagnostics::kRegionRoundingError(tensor, low_type_name);
    case PrecisionLoss::Kind::quantiser:
      break;
  }
  const Node& first_quantiser = graph.nodes[loss.quantisers.front()];
  if (!first_quantiser.has_trait(kQuantises)) {
    const Node& layer = first_quantiser.has_trait(kContraction | kGather)
                            ? first_quantiser
                            : graph.nodes[loss.required_nodes[loss.quantisers.size()]];
    return diagnostics::kRegionQuantisedOperands(layer.op_type, layer.name);
  }
  if (const auto ranges = profile.find_quantiser_ranges(loss.quantisers.front())) {
    const auto& [range, observed_range] = *ranges;
    if (observed_range.high - observed_range.low > kMinSaturationRangeRatio * (range.high - range.low)) {
      return diagnostics::kRegionSaturation(tensor, observed_range.low, observed_range.high, range.low, range.high);
    }
  }
  return diagnostics::kRegionQuantisationError(tensor);
}

std::vector<std::vector<NodeId>> find_connected_regions(const RangeProfile& profile,
                                                        const std::vector<bool>& high_precision) {
  const Graph& graph = profile.graph();
  std::vector<NodeId> parents(high_precision.size());
  std::iota(parents.begin(), parents.end(), 0);
  const auto find_root = [&](NodeId id) {
    while (parents[id] != id) id = parents[id] = parents[parents[id]];
    return id;
  };
  for (NodeId id = 0; id < std::ssize(high_precision); ++id) {
    for (const ValueId input : graph.nodes[id].inputs) {
      const NodeId producer = input == kNoValue ? kNoNode : graph.values[profile.source(input)].producer;
      if (!high_precision[id] || producer == kNoNode || !high_precision[producer]) continue;
      const auto [lower_root, higher_root] = std::minmax({find_root(id), find_root(producer)});
      parents[higher_root] = lower_root;
    }
  }
  std::map<NodeId, std::vector<NodeId>> nodes_by_root;
  for (NodeId id = 0; id < std::ssize(high_precision); ++id) {
    if (high_precision[id]) nodes_by_root[find_root(id)].push_back(id);
  }
  std::vector<std::vector<NodeId>> regions;
  regions.reserve(nodes_by_root.size());
  for (auto& entry : nodes_by_root) regions.push_back(std::move(entry.second));
  return regions;
}

}  // namespace tensorblame::repair
