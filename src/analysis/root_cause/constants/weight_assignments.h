#pragma once

#include <vector>

#include "analysis/root_cause/constants/constant_relation.h"
#include "analysis/root_cause/constants/constant_trial.h"

namespace tensorblame {

// One way to build a weight of the candidate slice from the weights of the reference slice.
struct WeightAssignment {
  struct Part {
    ValueId reference_id;  // in the reference slice
    Tensor expected;       // in the layout of `operand.values`
    int64_t start = 0;     // along `axis`
  };

  ValueId id;  // in the candidate slice
  DecodedOperand operand;
  std::vector<Part> parts;  // several if the candidate merges weights
  int axis = 0;
  bool is_encoded = false;  // `operand` encodes every part
  bool is_related = false;  // each part is encoded, or satisfies `is_related_constant`

  DecodedOperand get_operand_part(const Part& part) const;
  ConstantEdit::OperandChange make_change() const;
};

// Returns the assignments of each weight of the candidate slice that has any: first the encoded, then the related.
std::vector<std::vector<WeightAssignment>> list_weight_assignments(const ConstantMismatch& mismatch);

// Adds a sentence on the relation of `part` to the reference's weight to `cause`, and its key to `cause.kind`.
void describe_wrong_part(const ConstantMismatch& mismatch, const WeightAssignment& assignment,
                         const WeightAssignment::Part& part, ConstantCause& cause);

}  // namespace tensorblame
