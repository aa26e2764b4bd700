#pragma once

#include <optional>
#include <vector>

#include "analysis/root_cause/edit_search.h"

// Detects connection faults: a candidate node consumes a paired tensor, but not the tensor that the reference consumes.
namespace tensorblame {

// Value ids refer to the full graphs, not to slices.
struct WrongOperand {
  ValueId actual;    // the operand in the candidate
  ValueId expected;  // the operand in the reference
};

// Finds a reference tensor that resolves the mismatch when it replaces a paired input of the candidate slice.
std::optional<WrongOperand> find_wrong_operand(IncrementalExecutor& reference, const IncrementalExecutor& candidate,
                                               const SubgraphMismatch& subgraphs);

// The path from the producer of a paired tensor to its consumers in the mismatched region. Operators may be missing
// anywhere on this path.
struct DefUseChain {
  ValueId source_value = kNoValue;
  const Node* producer = nullptr;           // null for a graph input
  std::vector<const Node*> identity_nodes;  // nodes that forward the values unchanged
  std::vector<const Node*> consumers;
};

DefUseChain trace_def_use_chain(const IncrementalExecutor& candidate, ValueId paired_id, ValueId mismatched_id);

}  // namespace tensorblame
