#pragma once

#include <span>
#include <string>
#include <unordered_map>
#include <vector>

#include "formats/aten/node.h"

namespace tensorblame::aten {

// Makes names unique by appending "#2", "#3" and so on.
class NameUniquifier {
 public:
  std::string reserve_name(const std::string& name);
  bool is_name_available(const std::string& name) const { return !use_counts_.contains(name); }

 private:
  std::unordered_map<std::string, int64_t> use_counts_;
};

// Shared by a graph and its subgraphs.
struct GraphNames {
  NameUniquifier nodes;
  NameUniquifier values;
  int64_t node_count = 0;
  int64_t view_node_count = 0;  // included in `node_count`
};

// Converts PyTorch's mutable, aliasing tensors to immutable graph values. A write through a view adds nodes that
// compute a new value of the base tensor, and a view whose base has changed is recomputed when it is next read.
class Functionaliser {
 public:
  using Handle = size_t;

  Functionaliser(Graph& graph, GraphNames& names) : graph_(graph), names_(names) {}

  ValueId add_value(ValueInfo value);
  NodeId add_node(Node node);
  // Adds a node with one output, and copies its name, scope and line from `source_node`.
  ValueId add_call(std::string_view target, std::span<const Argument> arguments, const Node& source_node,
                   ValueInfo result);

  Handle add_base(ValueId value);
  // Registers output `output_index` of `node` as a view of `parent`, which is the node's input `input_index`.
  Handle add_view(Handle parent, NodeId node, size_t output_index, size_t input_index = 0);

  ValueId read_value(Handle handle);
  void write_value(Handle handle, ValueId value, NodeId mutating_node);

 private:
  struct TensorState {
    ValueId value = kNoValue;
    Handle base = 0;  // the tensor's own handle, unless it is a view
    Handle parent = 0;
    NodeId node = kNoNode;
    size_t input_index = 0;
    size_t output_index = 0;
    int64_t version = 0;  // the number of writes to the base when `value` was computed
  };

  void check_view_node_limit(size_t view_count);
  ValueInfo copy_value_info(ValueId value) const;
  ValueId replay_view(const TensorState& view, ValueId parent, ValueInfo result);
  ValueId add_reshape_as(ValueId value, ValueId shape_source, const Node& mutating_node, ValueInfo result);
  bool has_direct_inverse(const TensorState& view) const;
  ValueId scatter_view_to_parent(const TensorState& view, const Node& mutating_node);
  ValueId scatter_views_by_index(std::span<const Handle> views, const Node& mutating_node);

  Graph& graph_;
  GraphNames& names_;
  std::vector<TensorState> tensors_;
};

}  // namespace tensorblame::aten
