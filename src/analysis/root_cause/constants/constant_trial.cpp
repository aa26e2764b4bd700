#include "analysis/root_cause/constants/constant_trial.h"

#include <algorithm>

#include "analysis/constant_matching/derived_constants.h"
#include "analysis/root_cause/fault.h"
#include "kernels/tensor_manipulation.h"
#include "numerics/scaled_distance.h"
#include "numerics/search_limits.h"
#include "tensorblame/error.h"

namespace tensorblame {
namespace {

Tensor get_slice_result(IncrementalExecutor& executor, const BackwardSlice& slice) {
  return flatten_value(executor.get_value(slice.source_values[slice.graph.outputs.front()]));
}

void apply_constant_edit(Graph& graph, const ConstantEdit& edit) {
  for (const auto& [id, compute_values, encoding] : edit.operands) {
    Tensor& constant = graph.values[id].constant;
    const Tensor values = compute_values();
    constant = encoding ? encoding->encode(values, constant.type()) : apply_operand_type(values, constant.type());
  }
  for (const auto& [id, attribute] : edit.attributes)
    *std::ranges::find(graph.nodes[id].attributes, attribute.name, &Attribute::name) = attribute;
  for (const auto& [id, node] : edit.nodes) graph.nodes[id] = node;
}

// Returns the first descendant of node `id`, or `id` itself, that does more than move elements.
NodeId skip_data_movement(const Graph& graph, NodeId id) {
  while (graph.nodes[id].has_trait(kDataMovement | kAlias) && graph.nodes[id].outputs.front() != kNoValue) {
    const std::vector<NodeId>& consumers = graph.values[graph.nodes[id].outputs.front()].consumers;
    if (consumers.empty()) break;
    id = consumers.front();
  }
  return id;
}

}  // namespace

bool ConstantTrial::is_correction(const ConstantEdit& edit) {
  const SubgraphMismatch& subgraphs = mismatch_.subgraphs;
  if ((edit.operands.empty() && edit.attributes.empty() && edit.nodes.empty()) || !subgraphs.layout.is_applicable() ||
      ++trial_count_ > kMaxEditTrialCount)
    return false;
  try {
    const Tensor expected = subgraphs.layout.apply(get_slice_result(mismatch_.reference, subgraphs.reference));
    BackwardSlice edited_slice = slice_;
    apply_constant_edit(edited_slice.graph, edit);
    const Tensor result = edited_slice.evaluate();
    return result.count() == expected.count() &&
           is_error_removed(compute_distance(expected, get_slice_result(mismatch_.candidate, slice_)).rms,
                            compute_distance(expected, result), subgraphs.noise);
  } catch (const Error&) {
    return false;  // the edited graph is invalid
  }
}

const Node* ConstantTrial::find_source_node(NodeId id) const {
  return &*std::ranges::find(mismatch_.candidate.graph().nodes, slice_.graph.nodes[id].name, &Node::name);
}

ConstantCause ConstantTrial::make_cause(const ConstantEdit& edit, Diagnostics summary, std::string kind) const {
  const IncrementalExecutor& candidate = mismatch_.candidate;
  ConstantCause cause{.summary = std::move(summary), .kind = std::move(kind)};
  const auto add_node = [&](const Node* node) {
    if (cause.nodes.size() < kMaxNodesPerLocation && std::ranges::count(cause.nodes, node) == 0)
      cause.nodes.push_back(node);
  };
  for (const auto& [id, attribute] : edit.attributes) {
    add_node(find_source_node(id));
    cause.corrections.push_back({.node = slice_.graph.nodes[id].name, .attributes = {attribute}});
    cause.cause = Cause::graph;
  }
  for (const auto& replacement : edit.nodes) {
    add_node(find_source_node(replacement.first));
    cause.cause = Cause::graph;
  }
  for (const ConstantEdit::OperandChange& change : edit.operands) {
    const ValueId source = slice_.source_values[change.id];
    const auto compute_operand = [compute_values = change.compute_values,
                                  type = slice_.graph.values[change.id].constant.type()] {
      return apply_operand_type(compute_values(), type);
    };
    const ValueId origin = skip_producers(candidate.graph(), source, kAlias | kDataMovement | kDequantises);
    if (candidate.producer(origin) != kNoNode) add_node(&candidate.producer_node(origin));
    for (const NodeId id : slice_.graph.values[change.id].consumers) {
      const Node& node = slice_.graph.nodes[id];
      add_node(find_source_node(id));
      add_node(find_source_node(skip_data_movement(slice_.graph, id)));
      if (candidate.category(source) > ValueCategory::weight) continue;  // the operand depends on the inputs
      Correction& correction = cause.corrections.emplace_back(Correction{.node = node.name});
      for (int index = 0; index < std::ssize(node.inputs); ++index) {
        if (node.inputs[index] == change.id) correction.operands[index] = compute_operand;
      }
    }
  }
  return cause;
}

Tensor apply_operand_type(const Tensor& values, DType type) { return is_float(type) ? cast(values, type) : values; }

std::vector<ValueId> list_constant_operands(const IncrementalExecutor& executor, const BackwardSlice& slice) {
  std::vector<ValueId> ids;
  for (const Node& node : slice.graph.nodes) {
    for (const ValueId id : node.inputs) {
      if (id != kNoValue && slice.graph.values[id].constant && !executor.is_activation(slice.source_values[id]) &&
          std::ranges::count(ids, id) == 0)
        ids.push_back(id);
    }
  }
  return ids;
}

int64_t get_first_input_index(const Graph& graph, ValueId id) {
  const std::vector<ValueId>& inputs = graph.nodes[graph.values[id].consumers.front()].inputs;
  return std::ranges::find(inputs, id) - inputs.begin();
}

}  // namespace tensorblame
