#pragma once

#include <absl/container/flat_hash_map.h>
#include <absl/container/flat_hash_set.h>

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "analysis/activation_matching/incremental_executor.h"
#include "numerics/tensor_sample.h"

namespace tensorblame {

// A tensor for which a match in the other graph is searched.
struct MatchQuery {
  Tensor tensor;
  TensorSample sample;
  double noise = 0;
  bool may_transpose = false;
  int64_t interleaving_period = 0;  // see IncrementalExecutor::get_interleaving_period
};

struct ScoredMatch {
  TensorMatch tensor_match;
  Distance distance;
  // A tensor with other values also matches within the quantisation error of unmatched weights.
  bool is_ambiguous = false;
};

// Returns the closest of `candidate_ids` that has the values of `query`. All must have the element count of `query`.
std::optional<ScoredMatch> find_match(const MatchQuery& query, IncrementalExecutor& other_executor,
                                      std::span<const ValueId> candidate_ids);

// Ensures that the same operator on the same inputs is computed once for both graphs.
class NodeResultCache {
 public:
  explicit NodeResultCache(IncrementalExecutor& reference) : reference_(reference) {}

  void record_node(NodeId reference_node, std::span<const Value> inputs);
  bool has_equivalent_node(IncrementalExecutor& candidate, NodeId id) const;
  // Runs candidate node `id`, or reuses the reference's result if it is available.
  std::vector<Value> run_or_reuse(IncrementalExecutor& candidate, NodeId id, std::span<const Value> inputs);
  // Returns an operation count, which unlike elapsed time is deterministic across machines.
  int64_t total_cost() const { return total_cost_; }

 private:
  IncrementalExecutor& reference_;
  absl::flat_hash_map<std::string, NodeId> node_by_key_;
  absl::flat_hash_set<const Operator*> operators_;  // operators of the nodes in `node_by_key_`
  int64_t total_cost_ = 0;
};

// Estimates the cost of running `node` for an output of `count` elements.
int64_t estimate_node_cost(const Node& node, int64_t count);

}  // namespace tensorblame
