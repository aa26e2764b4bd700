#pragma once

#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "analysis/root_cause/constants/constant_causes.h"

namespace tensorblame {

// A change to the constants, attributes and nodes of a candidate slice.
struct ConstantEdit {
  struct OperandChange {
    ValueId id;
    TensorFactory compute_values;
    std::optional<LevelEncoding> encoding;  // set if the operator consumes the levels of the values
  };
  std::vector<OperandChange> operands;
  std::vector<std::pair<NodeId, Attribute>> attributes;
  std::vector<std::pair<NodeId, Node>> nodes;  // replacements with the same inputs and outputs; they have no Correction
};

// Tests edits of `slice`, which computes the candidate's tensor of `mismatch`.
class ConstantTrial {
 public:
  ConstantTrial(const ConstantMismatch& mismatch, const BackwardSlice& slice) : mismatch_(mismatch), slice_(slice) {}

  // Returns true if `edit` makes the slice reproduce the reference's result. Returns false once the trials are used up.
  bool is_correction(const ConstantEdit& edit);
  // Locates `edit` at the nodes that compute its constants, if any, and then at those that consume them.
  ConstantCause make_cause(const ConstantEdit& edit, Diagnostics summary, std::string kind) const;

 private:
  const Node* find_source_node(NodeId id) const;

  const ConstantMismatch& mismatch_;
  const BackwardSlice& slice_;
  int trial_count_ = 0;
};

// Labels `values` as an operand of `type`. They remain floats if the operand holds levels.
Tensor apply_operand_type(const Tensor& values, DType type);

// Returns the constants of `slice` that are not activations, in the order in which its nodes read them.
std::vector<ValueId> list_constant_operands(const IncrementalExecutor& executor, const BackwardSlice& slice);

// Returns the index of the input at which the first consumer of `id` reads it.
int64_t get_first_input_index(const Graph& graph, ValueId id);

}  // namespace tensorblame
