#pragma once

#include <vector>

#include "analysis/activation_matching/backward_slice.h"
#include "analysis/root_cause/constants/rotary_tables.h"

// Operators that compute a rotary embedding from integer positions, with no table. Their attributes differ between
// formats and scaling methods, so the frequencies are measured by running the node.
namespace tensorblame {

struct RotaryNode {
  NodeId id = kNoNode;  // in the slice
  RotaryParameters parameters;
  bool is_interleaved = false;
  Tensor positions;  // broadcasts to the first input, and has one element on the last axis
};

// Returns the nodes of `slice` that rotate the leading features of their first input.
std::vector<RotaryNode> find_rotary_nodes(const IncrementalExecutor& executor, const BackwardSlice& slice);

// Returns a replacement for `node`, which is the node `rotary_node.id`, that applies `parameters`.
Node replace_rotary_parameters(Node node, const RotaryNode& rotary_node, const RotaryParameters& parameters);

}  // namespace tensorblame
