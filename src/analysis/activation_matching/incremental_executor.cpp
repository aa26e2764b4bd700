#include "analysis/activation_matching/incremental_executor.h"

#include <algorithm>

#include "kernels/convert.h"
#include "kernels/streaming.h"
#include "numerics/search_limits.h"
#include "numerics/tensor_sample.h"

namespace tensorblame {
namespace {

// Sorts `ids` and removes kNoValue and duplicates. A node may consume one value twice.
std::vector<ValueId> deduplicate_values(std::vector<ValueId> ids) {
  std::erase(ids, kNoValue);
  std::ranges::sort(ids);
  ids.erase(std::unique(ids.begin(), ids.end()), ids.end());
  return ids;
}

}  // namespace

int get_node_depth(const Node& node) {
  if (node.has_trait(kContraction)) return kContractionDepth;
  return node.has_trait(kAlias) ? 0 : 1;
}

IncrementalExecutor::IncrementalExecutor(const Graph& graph, const KnownValues& initial_values,
                                         std::vector<double> noise, ActivationEncodings encodings,
                                         std::map<ValueId, int64_t> interleaving_periods)
    : graph_(graph),
      categories_(categorise_values(graph)),
      encodings_(std::move(encodings)),
      interleaving_periods_(std::move(interleaving_periods)),
      precision_policy_(make_precision_policy(graph, {}, activations_)),
      value_states_(graph.values.size()),
      node_states_(graph.nodes.size()) {
  std::vector<bool> is_known(graph.values.size());
  for (const auto& [id, value] : initial_values) is_known[id] = value_states_[id].is_provided = true;
  const std::vector<bool> is_needed = find_required_nodes(graph, graph.outputs, is_known);
  for (const ValueId id : graph.outputs) ++value_states_[id].pending_consumer_count;
  for (NodeId id = 0; id < std::ssize(graph.nodes); ++id) {
    if (!is_needed[id]) continue;
    node_states_[id].is_needed = true;
    ++needed_count_;
    for (const ValueId input : deduplicate_values(graph.nodes[id].inputs)) {
      ++value_states_[input].pending_consumer_count;
      ++node_states_[id].pending_input_count;
    }
    if (node_states_[id].pending_input_count == 0) enqueue_node(id);
  }
  std::vector<ValueId> ready_values;
  for (ValueId id = 0; id < std::ssize(graph.values); ++id) {
    value_states_[id].noise = noise[id];
    if (!is_known[id] && graph.values[id].constant) cache_value(id, graph.values[id].constant);
    if (is_known[id] || graph.values[id].constant) ready_values.push_back(id);
  }
  for (const auto& [id, value] : initial_values) cache_value(id, value);
  mark_ready(std::move(ready_values));
}

// Returns the buffer that `id` contributes to the memory budget, or null. A buffer with several views is counted once.
const Buffer* IncrementalExecutor::get_budgeted_buffer(ValueId id) const {
  const Buffer* buffer = value_states_[id].value.tensor.buffer().get();
  return buffer != nullptr && is_activation(id) && producer(id) != kNoNode && !is_stream_buffer(*buffer) ? buffer
                                                                                                         : nullptr;
}

void IncrementalExecutor::cache_value(ValueId id, Value value) {
  evict_value(id);
  value_states_[id].value = std::move(value);
  value_states_[id].is_cached = true;
  const Buffer* buffer = get_budgeted_buffer(id);
  if (buffer == nullptr) return;
  if (view_counts_[buffer]++ == 0) cached_bytes_ += buffer->size();
  max_buffer_bytes_ = std::max(max_buffer_bytes_, buffer->size());
  eviction_queue_.push_back(id);
}

void IncrementalExecutor::evict_value(ValueId id) {
  const Buffer* buffer = get_budgeted_buffer(id);
  if (buffer != nullptr && --view_counts_[buffer] == 0) {
    cached_bytes_ -= buffer->size();
    view_counts_.erase(buffer);
  }
  value_states_[id].value = {};
  value_states_[id].is_cached = false;
}

Tensor IncrementalExecutor::decode_levels(ValueId id, const Tensor& tensor) const {
  return tensor && has_encoding(id) ? encodings_.at(id).decode(tensor) : tensor;
}

TensorMatch IncrementalExecutor::encode_match(ValueId id, TensorMatch match) const {
  if (!has_encoding(id)) return match;
  match.layout.scale = 1 / to_float(encodings_.at(id).scale);
  match.layout.offset = to_float(encodings_.at(id).get_unrounded_offset());
  return match;
}

int64_t IncrementalExecutor::get_interleaving_period(ValueId id) const {
  const auto entry = interleaving_periods_.find(id);
  if (entry == interleaving_periods_.end()) return 0;
  return get_element_count(sample(id).shape) % entry->second == 0 ? entry->second : 0;
}

void IncrementalExecutor::update_sample(ValueId id, const Tensor& tensor) {
  // The output quantiser of some operators is optional.
  if (is_float(tensor.type())) encodings_.erase(id);
  value_states_[id].sample = TensorSample(decode_levels(id, tensor));
  value_states_[id].sample.type = tensor.type();
}

void IncrementalExecutor::add_to_live_set(ValueId id) {
  const Tensor& tensor = value_states_[id].value.tensor;
  if (!is_activation(id) || !tensor || value_states_[id].pending_consumer_count == 0) return;
  update_sample(id, tensor);
  live_values_by_count_[tensor.count()].insert(id);
}

void IncrementalExecutor::remove_from_live_set(ValueId id) {
  if (is_activation(id)) live_values_by_count_[get_element_count(value_states_[id].sample.shape)].erase(id);
}

// Marks values as ready. Nodes that produce no activation are marked as executed immediately and run on demand, except
// for shape readers, which are scheduled while their inputs are still cached.
void IncrementalExecutor::mark_ready(std::vector<ValueId> ready_values) {
  while (!ready_values.empty()) {
    const ValueId id = ready_values.back();
    ready_values.pop_back();
    value_states_[id].is_ready = true;
    add_to_live_set(id);
    for (const NodeId consumer : graph_.values[id].consumers) {
      NodeState& state = node_states_[consumer];
      if (!state.is_needed || state.is_executed || --state.pending_input_count > 0) continue;
      const Node& node = graph_.nodes[consumer];
      if (produces_activation(node, categories_) || node.has_trait(kReadsShape)) {
        enqueue_node(consumer);
        continue;
      }
      state.is_executed = true;
      update_depth_and_noise(consumer);
      for (const ValueId output : deduplicate_values(node.outputs)) {
        if (!value_states_[output].is_provided) ready_values.push_back(output);
      }
    }
  }
}

void IncrementalExecutor::update_depth_and_noise(NodeId id) {
  const Node& node = graph_.nodes[id];
  int unmatched_depth = 0;
  double noise = 0;
  for (const ValueId input : node.inputs) {
    if (input == kNoValue || node.has_trait(kReadsShape)) continue;
    unmatched_depth = std::max(unmatched_depth, value_states_[input].unmatched_depth);
    noise = std::max(noise, value_states_[input].noise);
  }
  node_states_[id].unmatched_depth =
      produces_activation(node, categories_) ? unmatched_depth + get_node_depth(node) : 0;
  for (const ValueId output : node.outputs) {
    if (output == kNoValue || is_paired(output) || value_states_[output].is_provided) continue;
    value_states_[output].unmatched_depth = node_states_[id].unmatched_depth;
    value_states_[output].noise = noise;
  }
}

void IncrementalExecutor::enqueue_node(NodeId id) {
  dequeue_node(id);
  update_depth_and_noise(id);
  queue_.emplace(node_states_[id].unmatched_depth, id);
  node_states_[id].is_queued = true;
}

void IncrementalExecutor::dequeue_node(NodeId id) {
  if (node_states_[id].is_queued) queue_.erase({node_states_[id].unmatched_depth, id});
  node_states_[id].is_queued = false;
}

NodeId IncrementalExecutor::pop_next_node() {
  const NodeId id = next_node();
  dequeue_node(id);
  return id;
}

std::vector<Value> IncrementalExecutor::get_inputs(NodeId id) {
  std::vector<Value> inputs;
  for (const ValueId input : graph_.nodes[id].inputs) inputs.push_back(input == kNoValue ? Value() : get_value(input));
  return inputs;
}

void IncrementalExecutor::store_outputs(NodeId id, std::vector<Value> outputs) {
  const Node& node = graph_.nodes[id];
  node_states_[id].is_executed = true;
  std::vector<ValueId> new_values;
  for (size_t index = 0; index < outputs.size(); ++index) {
    const ValueId output = node.outputs[index];
    if (output == kNoValue || value_states_[output].is_ready) continue;
    if (value_states_[output].pending_consumer_count > 0) cache_value(output, std::move(outputs[index]));
    new_values.push_back(output);
  }
  mark_ready(std::move(new_values));
  resolve_if_paired(id);
  enforce_memory_budget();
}

void IncrementalExecutor::resolve_if_paired(NodeId start_node) {
  for (std::vector<NodeId> pending_nodes = {start_node}; !pending_nodes.empty();) {
    const NodeId id = pending_nodes.back();
    pending_nodes.pop_back();
    const Node& node = graph_.nodes[id];
    const auto is_pending = [&](ValueId output) {
      return output != kNoValue && !value_states_[output].is_provided && !is_paired(output) &&
             value_states_[output].pending_consumer_count > 0;
    };
    if (!is_unresolved(id) || (!node.has_trait(kReadsShape) && std::ranges::any_of(node.outputs, is_pending))) continue;
    node_states_[id].is_resolved = true;
    ++resolved_count_;
    for (const ValueId input : deduplicate_values(node.inputs)) {
      if (--value_states_[input].pending_consumer_count > 0) continue;
      remove_from_live_set(input);
      const NodeId source = producer(input);
      if (source == kNoNode || graph_.nodes[source].has_trait(kReadsShape)) continue;
      evict_value(input);
      pending_nodes.push_back(source);
    }
  }
}

void IncrementalExecutor::set_match(ValueId id, TensorMatch match) {
  ValueState& state = value_states_[id];
  state.match = std::move(match);
  state.unmatched_depth = 0;
  state.noise = 0;
  // Visit consumers in topological order, so that each node is updated once.
  std::set<NodeId> consumers(graph_.values[id].consumers.begin(), graph_.values[id].consumers.end());
  while (!consumers.empty()) {
    const NodeId consumer = consumers.extract(consumers.begin()).value();
    if (node_states_[consumer].is_queued) enqueue_node(consumer);
    if (!is_unresolved(consumer)) continue;
    update_depth_and_noise(consumer);
    for (const ValueId output : deduplicate_values(graph_.nodes[consumer].outputs)) {
      if (!is_paired(output))
        consumers.insert(graph_.values[output].consumers.begin(), graph_.values[output].consumers.end());
    }
  }
  if (producer(id) != kNoNode) resolve_if_paired(producer(id));
}

void IncrementalExecutor::replace_value(ValueId id, const Tensor& tensor, bool recompute_descendants) {
  if (!is_live(id)) return;
  cache_value(id, tensor);
  if (!recompute_descendants) return;
  update_sample(id, tensor);
  std::vector<ValueId> invalidated_values = find_descendants(id);
  std::erase_if(invalidated_values, [&](ValueId value) { return is_paired(value) || !is_live(value); });
  std::set<NodeId> rescheduled_nodes;
  for (const ValueId value : invalidated_values) {
    rescheduled_nodes.insert(producer(value));
    remove_from_live_set(value);
    evict_value(value);
    value_states_[value].is_ready = false;
  }
  for (const NodeId node : rescheduled_nodes) node_states_[node].is_executed = false;
  for (const ValueId value : invalidated_values) {
    for (const NodeId consumer : graph_.values[value].consumers) {
      if (node_states_[consumer].is_needed && !node_states_[consumer].is_executed) rescheduled_nodes.insert(consumer);
    }
  }
  for (const NodeId node : rescheduled_nodes) {
    dequeue_node(node);
    const auto is_missing = [&](ValueId input) { return !value_states_[input].is_ready; };
    node_states_[node].pending_input_count =
        static_cast<int>(std::ranges::count_if(deduplicate_values(graph_.nodes[node].inputs), is_missing));
    if (node_states_[node].pending_input_count == 0) enqueue_node(node);
  }
}

std::vector<ValueId> IncrementalExecutor::find_descendants(ValueId id) const {
  std::vector<ValueId> descendant_ids;
  std::set<NodeId> consumers(graph_.values[id].consumers.begin(), graph_.values[id].consumers.end());
  while (!consumers.empty()) {
    const NodeId consumer = consumers.extract(consumers.begin()).value();
    if (!is_unresolved(consumer)) continue;
    for (const ValueId output : deduplicate_values(graph_.nodes[consumer].outputs)) {
      if (value_states_[output].is_provided) continue;
      descendant_ids.push_back(output);
      if (!is_paired(output))
        consumers.insert(graph_.values[output].consumers.begin(), graph_.values[output].consumers.end());
    }
  }
  return descendant_ids;
}

std::vector<ValueId> IncrementalExecutor::get_live_tensors() const {
  std::vector<ValueId> live_ids;
  for (const auto& [count, ids] : live_values_by_count_) live_ids.insert(live_ids.end(), ids.begin(), ids.end());
  std::ranges::sort(live_ids, {}, [&](ValueId id) { return std::tuple(unmatched_depth(id), producer(id), id); });
  return live_ids;
}

KnownValues IncrementalExecutor::create_checkpoint() const {
  KnownValues known_values;
  for (ValueId id = 0; id < std::ssize(value_states_); ++id) {
    const NodeId source = producer(id);
    if (source != kNoNode && value_states_[id].is_cached &&
        (is_paired(id) || graph_.nodes[source].has_trait(kReadsShape))) {
      known_values.emplace_back(id, value_states_[id].value);
    }
  }
  return known_values;
}

Value IncrementalExecutor::get_value(ValueId id) {
  if (!value_states_[id].is_cached) is_activation(id) ? recompute_activation(id) : compute_auxiliary(id);
  return value_states_[id].value;
}

void IncrementalExecutor::compute_auxiliary(ValueId id) {
  for (std::vector<ValueId> stack = {id}; !stack.empty();) {
    if (value_states_[stack.back()].is_cached) {
      stack.pop_back();
      continue;
    }
    const NodeId source = producer(stack.back());
    const Node& node = graph_.nodes[source];
    const size_t previous_size = stack.size();
    std::ranges::copy_if(node.inputs, std::back_inserter(stack), [&](ValueId input) {
      return input != kNoValue && !is_activation(input) && !value_states_[input].is_cached;
    });
    if (stack.size() > previous_size) continue;
    NodeLog log;
    std::vector<Value> outputs = run_node(graph_, node, get_inputs(source), precision_policy_(source), log);
    for (size_t index = 0; index < outputs.size(); ++index) {
      const ValueId output = node.outputs[index];
      if (output != kNoValue && !value_states_[output].is_cached) cache_value(output, std::move(outputs[index]));
    }
  }
}

void IncrementalExecutor::recompute_activation(ValueId id) {
  KnownValues known_values;
  for (ValueId cached_id = 0; cached_id < std::ssize(value_states_); ++cached_id) {
    if (value_states_[cached_id].is_cached) known_values.emplace_back(cached_id, value_states_[cached_id].value);
  }
  Value recomputed_value =
      GraphExecution(graph_, known_values, {id}, {.precision_policy = precision_policy_}).take_value(id);
  known_values.clear();
  enforce_memory_budget();
  cache_value(id, std::move(recomputed_value));
}

void IncrementalExecutor::enforce_memory_budget() {
  constexpr size_t kMinBudgetBytes = size_t{320} << 20;
  const size_t budget_bytes = std::max(kMinBudgetBytes, 2 * max_buffer_bytes_ + kMinBudgetBytes / 8);
  while (!eviction_queue_.empty() && !value_states_[eviction_queue_.front()].is_cached) eviction_queue_.pop_front();
  const auto is_still_consumed = [&](ValueId id) {
    const std::vector<NodeId>& consumers = graph_.values[id].consumers;
    return consumers.empty() || std::ranges::any_of(consumers, [&](NodeId consumer) {
             return node_states_[consumer].is_needed && !node_states_[consumer].is_executed;
           });
  };
  // Evict the outputs of contractions last, because they are the most expensive to recompute.
  for (const uint32_t protected_traits : {uint32_t{kContraction}, uint32_t{0}}) {
    for (auto id = eviction_queue_.begin(); cached_bytes_ > budget_bytes && id != eviction_queue_.end();) {
      if (value_states_[*id].is_cached &&
          (is_paired(*id) || is_still_consumed(*id) || producer_node(*id).has_trait(protected_traits))) {
        ++id;
        continue;
      }
      evict_value(*id);
      id = eviction_queue_.erase(id);
    }
  }
}

}  // namespace tensorblame
