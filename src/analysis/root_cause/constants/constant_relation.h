#pragma once

#include <optional>
#include <string>

#include "analysis/root_cause/constants/permutations.h"
#include "tensorblame/diagnostic.h"

// Names the relation of a wrong constant to the reference's.
namespace tensorblame {

struct ConstantRelation {
  Diagnostic difference;  // the value of a `difference` field
  std::string key;        // equal for all occurrences of the fault
};

// The candidate's constant `id`, at `consumer`, a node of a slice or of the graph.
struct OperandUse {
  IncrementalExecutor& reference;
  IncrementalExecutor& candidate;
  ValueId id;
  const Node& consumer;
};

// Returns the hidden size and the gate count of `node` if it has a recurrent weight, of shape [gates * hidden, hidden],
// beside another weight. `node` belongs to `graph`.
struct GateLayout {
  int64_t hidden_size = 0;
  int64_t gate_count = 0;
};
std::optional<GateLayout> find_gate_layout(const Graph& graph, const Node& node);

// Returns true if `operand` is a permutation of `expected` or correlates with it.
bool is_related_constant(const Tensor& expected, const DecodedOperand& operand);

// `operand` does not encode `expected`, which has its shape. Without a relation, this counts the unequal elements.
ConstantRelation describe_constant_difference(const OperandUse& use, const Tensor& expected,
                                              const DecodedOperand& operand);

Diagnostic describe_block_order(const BlockOrder& order, const Diagnostic& unit, const Diagnostic& baseline);
// Returns the value of an `order` field.
Diagnostic describe_rotary_order(const RotaryOrder& order);

}  // namespace tensorblame
