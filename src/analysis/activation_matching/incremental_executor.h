#pragma once

#include <deque>
#include <limits>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <unordered_map>
#include <vector>

#include "analysis/constant_matching/level_encoding.h"
#include "analysis/core/layout.h"
#include "analysis/core/precision_policy.h"
#include "executor/executor.h"
#include "graph/dependence.h"
#include "numerics/tensor_sample.h"

namespace tensorblame {

// A tensor's unmatched depth is its weighted distance from its paired ancestors: 1 for most nodes, and
// `kContractionDepth` for a contraction such as a matrix multiplication.
inline constexpr int kInfiniteDepth = std::numeric_limits<int>::max() / 4;
int get_node_depth(const Node& node);

// Returns true if, in exact mode, the output has the same values as the input, in the same order.
inline bool is_value_preserving(const Node& node) { return node.has_trait(kAlias) && !node.has_trait(kDiscontinuous); }

// Returns true if `noise` exceeds the rounding error of every float format of 16 bits or more.
inline bool is_quantisation_noise(double noise) { return noise > get_unit_roundoff(DType::bf16); }

// Identifies the equal tensor in the other graph.
struct TensorMatch {
  ValueId matched_value = kNoValue;
  LayoutTransform layout;  // transforms `matched_value` into this tensor
};

// Executes one graph in exact mode for pairing. The node with the smallest unmatched depth always runs next.
//
// Only activations are scheduled and paired. Other values (weights, masks, shapes) are computed on demand. A value is
// live until all its consumers have paired descendants. Live values that exceed a memory budget are evicted, and
// recomputed on demand.
class IncrementalExecutor {
 public:
  // `initial_values` contains the inputs, and may override any other value. `noise` comes from `ConstantPairs`.
  // The activations in `encodings` are sampled and matched by their dequantised values.
  IncrementalExecutor(const Graph& graph, const KnownValues& initial_values, std::vector<double> noise,
                      ActivationEncodings encodings = {}, std::map<ValueId, int64_t> interleaving_periods = {});
  IncrementalExecutor(const IncrementalExecutor&) = delete;
  IncrementalExecutor& operator=(const IncrementalExecutor&) = delete;

  const Graph& graph() const { return graph_; }
  FusedActivationMap& activations() { return activations_; }
  PrecisionConfig get_precision_config(NodeId id) const { return precision_policy_(id); }

  int next_unmatched_depth() const { return queue_.empty() ? kInfiniteDepth : queue_.begin()->first; }
  NodeId next_node() const { return queue_.begin()->second; }
  NodeId pop_next_node();
  std::vector<Value> get_inputs(NodeId id);
  void store_outputs(NodeId id, std::vector<Value> outputs);
  double get_completed_fraction() const {
    return static_cast<double>(resolved_count_) / static_cast<double>(needed_count_ + 1);
  }

  Value get_value(ValueId id);
  Tensor get_tensor(ValueId id) { return get_value(id).tensor; }
  // Returns `match.matched_value`, a value of this graph, in the layout of the other graph.
  Tensor get_matched_tensor(const TensorMatch& match) { return match.layout.apply(get_tensor(match.matched_value)); }
  bool has_encoding(ValueId id) const { return encodings_.contains(id); }
  // Returns the real values that `tensor`, a value of `id`, represents.
  Tensor decode_levels(ValueId id, const Tensor& tensor) const;
  Tensor get_decoded_tensor(ValueId id) { return decode_levels(id, get_tensor(id)); }
  // Extends `match`, which yields the real values of `id`, to yield its levels.
  TensorMatch encode_match(ValueId id, TensorMatch match) const;
  // Returns the entry of ConstantPairs::interleaving_periods, or 0.
  int64_t get_interleaving_period(ValueId id) const;
  void set_match(ValueId id, TensorMatch match);
  // Replaces value `id` with `tensor`, which has the same shape. `recompute_descendants` reschedules unpaired
  // descendants.
  void replace_value(ValueId id, const Tensor& tensor, bool recompute_descendants);

  bool is_activation(ValueId id) const { return categories_[id] == ValueCategory::activation; }
  ValueCategory category(ValueId id) const { return categories_[id]; }
  const std::vector<ValueCategory>& categories() const { return categories_; }
  bool is_ready(ValueId id) const { return value_states_[id].is_ready; }
  bool has_pending_consumers(ValueId id) const { return value_states_[id].pending_consumer_count > 0; }
  bool is_live(ValueId id) const { return is_ready(id) && has_pending_consumers(id); }
  bool is_paired(ValueId id) const { return value_states_[id].match.matched_value != kNoValue; }
  const TensorMatch& get_match(ValueId id) const { return value_states_[id].match; }
  int unmatched_depth(ValueId id) const { return value_states_[id].unmatched_depth; }
  // Returns the maximum relative error of the unmatched constants used since the last paired tensors.
  double noise(ValueId id) const { return value_states_[id].noise; }
  const TensorSample& sample(ValueId id) const { return value_states_[id].sample; }
  // Returns kNoNode for constants and initial values.
  NodeId producer(ValueId id) const { return value_states_[id].is_provided ? kNoNode : graph_.values[id].producer; }
  // Requires `producer(id) != kNoNode`.
  const Node& producer_node(ValueId id) const { return graph_.nodes[producer(id)]; }
  // Returns true if the node has run, but has no paired descendants yet.
  bool is_unresolved(NodeId id) const { return node_states_[id].is_executed && !node_states_[id].is_resolved; }

  // Returns the live activations: all, or only those with the requested element count.
  std::vector<ValueId> get_live_tensors() const;
  const std::set<ValueId>& get_live_tensors(int64_t count) { return live_values_by_count_[count]; }
  // Returns the values computed from `id` through unresolved nodes.
  std::vector<ValueId> find_descendants(ValueId id) const;
  // Returns values from which a run can resume without recomputing the paired part of the graph.
  KnownValues create_checkpoint() const;

 private:
  struct ValueState {
    Value value;
    TensorSample sample;
    TensorMatch match;
    double noise = 0;
    int unmatched_depth = 0;
    int pending_consumer_count = 0;
    bool is_provided = false;
    bool is_ready = false;
    bool is_cached = false;
  };
  struct NodeState {
    int pending_input_count = 0;
    int unmatched_depth = 0;
    bool is_needed = false;
    bool is_queued = false;
    bool is_executed = false;
    bool is_resolved = false;
  };

  const Buffer* get_budgeted_buffer(ValueId id) const;
  void cache_value(ValueId id, Value value);
  void evict_value(ValueId id);
  void update_sample(ValueId id, const Tensor& tensor);
  void add_to_live_set(ValueId id);
  void remove_from_live_set(ValueId id);
  void mark_ready(std::vector<ValueId> ready_values);
  void update_depth_and_noise(NodeId id);
  void enqueue_node(NodeId id);
  void dequeue_node(NodeId id);
  void resolve_if_paired(NodeId start_node);
  void compute_auxiliary(ValueId id);
  void recompute_activation(ValueId id);
  void enforce_memory_budget();

  const Graph& graph_;
  std::vector<ValueCategory> categories_;
  ActivationEncodings encodings_;
  std::map<ValueId, int64_t> interleaving_periods_;
  FusedActivationMap activations_;
  PrecisionPolicy precision_policy_;
  std::vector<ValueState> value_states_;
  std::vector<NodeState> node_states_;
  std::set<std::pair<int, NodeId>> queue_;
  std::unordered_map<int64_t, std::set<ValueId>> live_values_by_count_;
  std::deque<ValueId> eviction_queue_;
  std::unordered_map<const Buffer*, int> view_counts_;
  size_t cached_bytes_ = 0;
  size_t max_buffer_bytes_ = 0;
  int64_t needed_count_ = 0;
  int64_t resolved_count_ = 0;
};

}  // namespace tensorblame
