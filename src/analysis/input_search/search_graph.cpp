#include "analysis/input_search/search_graph.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "numerics/input_search_limits.h"
#include "support/fail.h"

namespace tensorblame::input_search {
namespace {

int64_t count_declared_elements(const ValueInfo& value) {
  if (value.constant) return value.constant.count();
  int64_t count = value.shape ? 1 : 0;
  for (const Dimension& axis : value.shape.value_or(std::vector<Dimension>())) {
    if (axis.size < 0 || __builtin_mul_overflow(count, axis.size, &count)) return 0;
  }
  return count;
}

// Returns the element count of weight `id`, or of the stored weight that it is derived from.
int64_t count_weight_elements(const Graph& graph, ValueId id) {
  while (id != kNoValue && count_declared_elements(graph.values[id]) == 0) {
    const NodeId producer = graph.values[id].producer;
    id = producer == kNoNode || graph.nodes[producer].inputs.empty() ? kNoValue : graph.nodes[producer].inputs.front();
  }
  return id == kNoValue ? 0 : count_declared_elements(graph.values[id]);
}

}  // namespace

SearchGraph::SearchGraph(const Graph& graph, size_t model_index, std::span<const inputs::InputSlot> slots,
                         const Sample& first_sample, GraphFacts facts)
    : graph_(graph),
      model_index_(model_index),
      first_sample_(first_sample),
      facts_(std::move(facts)),
      categories_(categorise_values(graph)),
      precision_policy_(make_precision_policy(graph, {}, facts_.activations)),
      is_node_cached_(graph.nodes.size()) {
  for (const auto& [id, value] : facts_.substitutes) substitutes_[id] = value;
  for (size_t slot_index = 0; slot_index < slots.size(); ++slot_index) {
    for (const inputs::InputPort& port : slots[slot_index].ports) {
      if (port.model_index != model_index) continue;
      input_slots_[graph.inputs[port.index]] = slot_index;
      const inputs::InputRole role = slots[slot_index].role;
      if (role == inputs::InputRole::cache || role == inputs::InputRole::state)
        cache_inputs_.insert(graph.inputs[port.index]);
    }
  }
}

ValueCategory SearchGraph::get_output_category(const Node& node) const {
  const auto output = std::ranges::find_if(node.outputs, [](ValueId id) { return id != kNoValue; });
  return output == node.outputs.end() ? ValueCategory::literal : categories_[*output];
}

bool SearchGraph::contracts_activations(const Node& node) const {
  const auto is_variable = [&](ValueId id) {
    // The scale of a dynamically quantised operand is not a further operand.
    const TensorSample* sample = id == kNoValue ? nullptr : find_sample(id);
    return depends_on_inputs(id) && (sample == nullptr || sample->values.size() > 1);
  };
  return node.has_trait(kContraction) && std::ranges::count_if(node.inputs, is_variable) > 1;
}

const Tensor& SearchGraph::get_constant(ValueId id) const {
  const auto substitute = substitutes_.find(id);
  return substitute == substitutes_.end() ? graph_.values[id].constant : substitute->second.tensor;
}

const TensorSample* SearchGraph::find_sample(ValueId id) const {
  return id < std::ssize(facts_.samples) && !facts_.samples[id].values.empty() ? &facts_.samples[id] : nullptr;
}

NodeIds SearchGraph::collect_nodes(const std::vector<ValueId>& roots, Operands operands,
                                   const std::function<bool(ValueId)>& is_boundary) const {
  const auto is_followed = [&](const Node& consumer, size_t index) {
    const ValueId id = consumer.inputs[index];
    if (id == kNoValue) return false;
    if (consumer.has_trait(kReadsShape)) return operands == Operands::all && !is_activation(id);
    if (operands == Operands::activations) return is_activation(id);
    return operands == Operands::all || index == 0 || !consumer.has_trait(kAlias);
  };
  std::set<NodeId> nodes;
  for (std::vector<ValueId> stack = roots; !stack.empty();) {
    const ValueId id = stack.back();
    stack.pop_back();
    if (is_boundary && is_boundary(id)) continue;
    const NodeId producer = get_producer(id);
    if (producer == kNoNode || !nodes.insert(producer).second) continue;
    for (size_t index = 0; index < node(producer).inputs.size(); ++index) {
      if (is_followed(node(producer), index)) stack.push_back(node(producer).inputs[index]);
    }
  }
  return {nodes.begin(), nodes.end()};
}

InputDependence SearchGraph::find_dependence(const NodeIds& nodes) const {
  InputDependence dependence;
  for (const NodeId id : nodes) {
    if (node(id).has_trait(kReadsShape)) {
      dependence.reads_shapes |= get_output_category(node(id)) == ValueCategory::structural;
      continue;
    }
    for (const ValueId input : node(id).inputs) {
      if (input_slots_.contains(input)) dependence.slots.insert(input_slots_.at(input));
    }
  }
  return dependence;
}

double SearchGraph::get_constant_noise(const NodeIds& nodes) const {
  double noise = 0;
  for (const NodeId id : nodes) {
    for (const ValueId input : node(id).inputs) {
      if (input != kNoValue && input < std::ssize(facts_.noise)) noise = std::max(noise, facts_.noise[input]);
    }
  }
  return noise;
}

// A weight's reduction axis is unknown, so the reduction length is taken to be that of a square matrix.
double SearchGraph::estimate_node_cost(const Node& node, double size_ratio) const {
  const TensorSample* sample =
      node.outputs.empty() || node.outputs[0] == kNoValue ? nullptr : find_sample(node.outputs[0]);
  if (sample == nullptr || node.has_trait(kAlias)) return 0;
  const double element_count = static_cast<double>(get_element_count(sample->shape)) * size_ratio;
  double cost = element_count * kElementCost;
  if (!node.has_trait(kContraction)) return cost;
  if (contracts_activations(node)) cost += element_count * std::max(size_ratio, 1.0) * kAttentionReductionLength;
  for (const ValueId input : node.inputs) {
    if (input == kNoValue || categories_[input] != ValueCategory::weight) continue;
    const auto weight_count = static_cast<double>(count_weight_elements(graph_, input));
    cost += element_count * std::sqrt(weight_count) + weight_count * kElementCost;
  }
  return cost;
}

double SearchGraph::estimate_cost(const NodeIds& nodes, double size_ratio) const {
  double cost = 0;
  for (const NodeId id : nodes) cost += estimate_node_cost(node(id), size_ratio);
  return cost;
}

ValueMap SearchGraph::bind_sample(const Sample& sample) const {
  ValueMap values;
  for (size_t index = 0; index < graph_.inputs.size(); ++index)
    values[graph_.inputs[index]] = sample.values[model_index_][index];
  return values;
}

Value SearchGraph::find_value(ValueId id, const ValueMap& values) const {
  if (id == kNoValue) return {};
  for (const ValueMap* map : {&values, &substitutes_, &cached_values_}) {
    if (const auto entry = map->find(id); entry != map->end()) return entry->second;
  }
  return graph_.values[id].constant;
}

std::vector<Value> SearchGraph::run_region_node(NodeId id, const ValueMap& values) const {
  std::vector<Value> operands;
  for (const ValueId input : node(id).inputs) {
    const TensorSample* sample = input != kNoValue && node(id).has_trait(kReadsShape) ? find_sample(input) : nullptr;
    operands.push_back(sample == nullptr ? find_value(input, values)
                                         : Value(Tensor::scalar(0, sample->type).broadcast_to(sample->shape)));
  }
  NodeLog log;
  return run_node(graph_, node(id), operands, precision_policy_(id), log);
}

void SearchGraph::validate_output_shapes(NodeId id, std::span<const Value> outputs) const {
  for (size_t index = 0; index < outputs.size(); ++index) {
    const ValueId output = node(id).outputs[index];
    const TensorSample* sample = output == kNoValue ? nullptr : find_sample(output);
    if (sample != nullptr && sample->shape != outputs[index].tensor.shape())
      fail("the shape of \"{}\" depends on the values of its operands", graph_.values[output].name);
  }
}

std::vector<Value> SearchGraph::evaluate_nodes(const NodeIds& nodes, ValueMap values,
                                               const std::vector<ValueId>& results, bool reads_first_sample,
                                               bool allows_other_shapes) {
  std::map<ValueId, NodeId> last_consumers;
  for (const NodeId id : nodes) {
    if (reads_first_sample && is_node_cached_[id]) continue;
    for (const ValueId input : node(id).inputs) last_consumers[input] = id;
  }
  for (const ValueId id : results) last_consumers[id] = kNoNode;
  for (const NodeId id : nodes) {
    if (reads_first_sample && is_node_cached_[id]) continue;
    const ValueCategory category = get_output_category(node(id));
    const bool is_cached =
        reads_first_sample && (category == ValueCategory::literal || category == ValueCategory::structural);
    std::vector<Value> outputs = run_region_node(id, values);
    if (!allows_other_shapes) validate_output_shapes(id, outputs);
    for (size_t index = 0; index < outputs.size(); ++index) {
      const ValueId output = node(id).outputs[index];
      if (output != kNoValue) (is_cached ? cached_values_ : values).try_emplace(output, std::move(outputs[index]));
    }
    if (is_cached) is_node_cached_[id] = true;
    for (const ValueId input : node(id).inputs) {
      if (last_consumers[input] == id) values.erase(input);
    }
  }
  std::vector<Value> result_values;
  result_values.reserve(results.size());
  for (const ValueId id : results) result_values.push_back(find_value(id, values));
  return result_values;
}

Tensor SearchGraph::evaluate_auxiliary_value(ValueId id) try {
  if (is_activation(id)) return {};
  if (const Value value = find_value(id, {})) return value.tensor;
  const NodeIds nodes =
      collect_nodes({id}, Operands::all, [&](ValueId value) { return cached_values_.contains(value); });
  return evaluate_nodes(nodes, bind_sample(first_sample_), {id}, true).front().tensor;
} catch (const Error&) {
  return {};
}

}  // namespace tensorblame::input_search
