#pragma once

#include <functional>
#include <optional>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "analysis/root_cause/edit_search.h"
#include "analysis/root_cause/parameter.h"
#include "kernels/distance.h"

namespace tensorblame {

// Evaluates a slice with changed attributes and operands, recomputing only the descendants of the changed nodes.
class SliceEvaluator {
 public:
  using TensorCallback = std::function<void(NodeId, const Tensor&)>;

  // `operands` is true for each input of `slice` that is not an activation. Both must outlive the evaluator.
  SliceEvaluator(const BackwardSlice& slice, const std::vector<bool>& operands);

  const BackwardSlice& slice() const { return slice_; }
  const Tensor& result() const { return result_; }
  // Returns the attributes that node `id` read, with defaults applied.
  const std::vector<ResolvedAttribute>& get_attributes(NodeId id) const { return attributes_[id]; }
  // Returns an input of node `id`, or an empty tensor if it is absent or an activation.
  Tensor get_operand(NodeId id, size_t input_index) const;
  // Returns the first output of node `id` in the unchanged slice, or an empty tensor if it was not retained.
  Tensor get_output(NodeId id) const;
  // Returns the operation count of the unchanged slice, and that of all later evaluations.
  int64_t slice_cost() const { return slice_cost_; }
  int64_t trial_cost() const { return trial_cost_; }

  // Returns the result, or an empty tensor if `assignments` are invalid. Passes each recomputed tensor to `on_tensor`.
  Tensor evaluate(std::span<const Assignment> assignments, const TensorCallback& on_tensor = {});
  // Returns true if `assignments` are valid, and do not change the output shape of their first node.
  bool preserves_shape(std::span<const Assignment> assignments);
  // Returns the values that the string attribute accepts, or none if it is not enumerated.
  std::vector<std::string> list_enum_values(NodeId id, const std::string& attribute) const;

 private:
  Tensor compute_value(ValueId requested, std::span<const Assignment> assignments, const TensorCallback& on_tensor);
  KnownValues select_unchanged_values(std::span<const Assignment> assignments) const;

  const BackwardSlice& slice_;
  const std::vector<bool>& operands_;
  Graph graph_;  // a copy, whose attributes an evaluation changes and restores
  std::vector<Value> values_;
  std::vector<std::vector<ResolvedAttribute>> attributes_;
  std::vector<int64_t> node_costs_;
  Tensor result_;
  int64_t slice_cost_ = 0;
  int64_t trial_cost_ = 0;
};

// Decides whether a change to one slice of a mismatch makes the results agree.
class SliceComparison {
 public:
  explicit SliceComparison(const SubgraphMismatch& subgraphs);

  const SubgraphMismatch& subgraphs() const { return subgraphs_; }
  SliceEvaluator& get_evaluator(Side side) { return side == Side::candidate ? candidate_ : reference_; }
  double initial_error() const { return initial_error_; }

  // Returns the reference's and the candidate's result in one layout, with `result` in place of that of `side`. Returns
  // nullopt if `result` is empty or the element counts differ.
  std::optional<std::pair<Tensor, Tensor>> align_results(Side side, const Tensor& result) const;
  // Returns an infinite distance if the results cannot be aligned.
  Distance measure_error(Side side, const Tensor& result) const;
  bool is_repaired(const Distance& error) const;
  // Returns true if `error` is too small for a wrong hypothesis, whatever the noise.
  bool is_conclusive(const Distance& error) const;

 private:
  const SubgraphMismatch& subgraphs_;
  SliceEvaluator reference_;
  SliceEvaluator candidate_;
  double initial_error_ = 1;
};

}  // namespace tensorblame
