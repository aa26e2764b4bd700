#pragma once

#include <optional>
#include <string>
#include <vector>

#include "analysis/root_cause/def_use_chain.h"
#include "analysis/root_cause/edit_search.h"
#include "graph/correction.h"
#include "tensorblame/report.h"

// Finds faults in constants that copying one reference operand does not correct. Each function returns a cause only if
// its correction makes the results of the slices agree.
namespace tensorblame {

struct ConstantMismatch {
  IncrementalExecutor& reference;
  IncrementalExecutor& candidate;
  const SubgraphMismatch& subgraphs;
};

struct ConstantCause {
  std::vector<const Node*> nodes;  // of the full graphs
  std::vector<const Node*> reference_nodes;
  Diagnostics summary;
  std::string kind;  // see Explanation
  Cause cause = Cause::weights;
  std::vector<Correction> corrections;
};

// rotary_causes.cpp: another base, scaling or interleaving, in a table, a frequency vector or an operator.
std::optional<ConstantCause> find_rotary_cause(const ConstantMismatch& mismatch);

// rotary_order_causes.cpp: query and key weights that lack the permutation that the candidate's rotary embedding needs.
std::optional<ConstantCause> find_rotary_order_cause(const ConstantMismatch& mismatch);

// window_causes.cpp: another sliding window, in a mask or an attribute.
std::optional<ConstantCause> find_window_cause(const ConstantMismatch& mismatch);

// weight_causes.cpp: wrong weights, which may be several, merged or packed.
std::optional<ConstantCause> find_weight_cause(const ConstantMismatch& mismatch);
// Finds two layers that compute each other's results, so that the slice appears to read them in the wrong roles.
std::optional<ConstantCause> find_swapped_weights_cause(const ConstantMismatch& mismatch);
// Finds wrong weights in the layer that computes `operand.actual` instead of `operand.expected`.
std::optional<ConstantCause> find_producer_weight_cause(IncrementalExecutor& reference, IncrementalExecutor& candidate,
                                                        const WrongOperand& operand);

// gate_causes.cpp: the weights of a recurrent layer in another gate order than its operator expects.
std::optional<ConstantCause> find_gate_order_cause(const ConstantMismatch& mismatch);

}  // namespace tensorblame
