#pragma once

#include <functional>
#include <string>
#include <vector>

#include "executor/operator_context.h"
#include "graph/graph.h"

// Types for changing the precision of a graph: the rules of its format, and the resulting graph.
namespace tensorblame {

// A floating-point replacement for a contraction or a gather that reads quantised weights directly.
struct DequantisedEquivalent {
  std::vector<NodeId> nodes;  // the replaced nodes: the contraction first, the producer of the result last
  Node contraction;           // its weight or table is still the stored one
  Node decoder;               // dequantises that weight; has no outputs yet; `op` is null for a packed weight
};

// Each function may be empty, which means that no node matches.
struct TypeRules {
  // Returns the reason why the node's types cannot change, or "" if they can.
  std::function<std::string(const Node&)> get_fixed_type_reason;
  // Returns whether the node cannot be edited, in which case its inputs must also keep their names.
  std::function<bool(const Node&)> is_opaque;
  // Return whether the operand at `port_index` keeps its type when the rest of the node is converted.
  std::function<bool(const Node&, size_t port_index)> is_fixed_input;
  std::function<bool(const Node&, size_t port_index)> is_fixed_output;
  // Whether an out-of-range constant becomes the largest finite value instead of infinity.
  bool saturates_constants = false;
  std::vector<DequantisedEquivalent> dequantised_equivalents;
};

// A graph with different types or fewer quantisers than the original graph. The original values retain their ids,
// although some no longer have a producer or consumers.
struct RevisedGraph {
  Graph graph;
  std::vector<NodeId> node_origins;    // kNoNode for an inserted node
  std::vector<ValueId> value_origins;  // for each value, the corresponding original value
};

// Format-independent operators that a revision inserts. The caller names and connects the nodes.
Node make_cast_node(DType type, bool saturate);
// Returns a cast for a weight within the range of `type`. Its result is stored packed, as in a file.
Node make_packing_node(DType type);
Node make_clip_node(Interval range);
// Returns a node that casts float32 to `type` and passes other types through, for simulations with unknown types.
Node make_lowering_node(DType type);

struct CastParameters {
  DType type;
  bool saturate;
};
std::optional<CastParameters> get_cast_parameters(const Node& node);
std::optional<Interval> get_clip_range(const Node& node);

}  // namespace tensorblame
