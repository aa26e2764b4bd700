#include "analysis/runtime_verification/subgraph_extractor.h"

#include <algorithm>
#include <set>

#include "analysis/activation_matching/backward_slice.h"
#include "analysis/runtime_verification/diagnostics.h"
#include "analysis/runtime_verification/observed_categories.h"
#include "kernels/convert.h"
#include "kernels/statistics.h"
#include "numerics/error_model.h"

namespace tensorblame {

void record_tensor_types(const Node& node, std::span<const Value> outputs, TensorTypeTable& tensor_types) {
  for (size_t index = 0; index < outputs.size(); ++index) {
    if (const Tensor& tensor = outputs[index].tensor)
      tensor_types[node.outputs[index]] = {tensor.type(), tensor.shape()};
  }
}

Tensor convert_to_tensor_type(const Tensor& observed, const std::optional<TensorType>& tensor_type) {
  if (!tensor_type) return observed;
  Tensor tensor = remove_unit_axes(observed.shape()) == remove_unit_axes(tensor_type->shape)
                      ? reshape(observed, tensor_type->shape)
                      : observed;
  if (is_float(tensor.type()) != is_float(tensor_type->type))
    tensor = is_float(tensor_type->type) ? as_floats(tensor) : as_ints(tensor);
  return tensor.with_type(tensor_type->type);
}

Tensor convert_runtime_output(const Tensor& observed, const std::optional<TensorType>& tensor_type) {
  if (!tensor_type || is_equivalent_runtime_shape(tensor_type->shape, observed.shape()))
    return convert_to_tensor_type(observed, tensor_type);
  return convert_to_tensor_type(observed, TensorType{tensor_type->type, observed.shape()});
}

SubgraphExtractor::SubgraphExtractor(const ModelInstance& instance, const TensorTypeTable& tensor_types)
    : instance_(instance), tensor_types_(tensor_types), categories_(categorise_observed_values(instance.graph)) {
  const Graph& full_graph = instance.graph;
  const std::vector<bool> is_required =
      find_required_nodes(full_graph, full_graph.outputs, std::vector<bool>(full_graph.values.size()));
  const std::set<ValueId> outputs(full_graph.outputs.begin(), full_graph.outputs.end());
  const auto is_non_constant = [&](ValueId id) {
    return id != kNoValue && (categories_[id] > ValueCategory::weight || outputs.contains(id));
  };
  for (NodeId id = 0; id < std::ssize(full_graph.nodes); ++id) {
    if (is_required[id] &&
        (full_graph.nodes[id].op == nullptr || std::ranges::any_of(full_graph.nodes[id].outputs, is_non_constant)))
      nodes_.push_back(id);
  }
}

std::vector<ValueId> SubgraphExtractor::get_boundary_outputs(std::span<const NodeId> nodes) const {
  const auto is_outside = [&](NodeId consumer) {
    return !std::ranges::binary_search(nodes, consumer) && std::ranges::binary_search(nodes_, consumer);
  };
  std::vector<ValueId> ids;
  for (const NodeId id : nodes) {
    std::ranges::copy_if(graph().nodes[id].outputs, std::back_inserter(ids), [&](ValueId output) {
      return output != kNoValue && (std::ranges::any_of(graph().values[output].consumers, is_outside) ||
                                    std::ranges::count(graph().outputs, output) > 0);
    });
  }
  return ids;
}

BoundSubgraph SubgraphExtractor::extract_with_inputs(std::span<const NodeId> nodes, std::span<const ValueId> outputs,
                                                     const Observations& observed) const {
  const Graph& full_graph = graph();
  std::set<NodeId> included_nodes(nodes.begin(), nodes.end());
  std::set<ValueId> boundary_inputs;
  for (std::vector<NodeId> pending(nodes.begin(), nodes.end()); !pending.empty();) {
    const Node& node = full_graph.nodes[pending.back()];
    pending.pop_back();
    for (const ValueId input : node.inputs) {
      if (input == kNoValue || full_graph.values[input].constant ||
          included_nodes.contains(full_graph.values[input].producer))
        continue;
      const NodeId producer = full_graph.values[input].producer;
      // A sequence cannot be passed as an input, so its producer is included.
      const bool is_list = producer != kNoNode && !tensor_types_[input] && !observed.contains(input);
      if (producer != kNoNode && (is_list || !std::ranges::binary_search(nodes_, producer))) {
        included_nodes.insert(producer);
        pending.push_back(producer);
      } else {
        boundary_inputs.insert(input);
      }
    }
  }

  KnownValues known_values = instance_.inputs;
  known_values.insert(known_values.end(), observed.begin(), observed.end());
  const std::vector<ValueId> requested_values(boundary_inputs.begin(), boundary_inputs.end());
  GraphExecution run(full_graph, known_values, requested_values, {make_declared_policy()});
  Observations values;
  for (const ValueId id : requested_values) values[id] = flatten_value(run.take_value(id));

  const auto get_tensor_type = [&](ValueId id) {
    const auto value = values.find(id);
    return value == values.end() ? tensor_types_[id] : TensorType{value->second.type(), value->second.shape()};
  };
  // Compilers need sizes and axes as constants.
  const auto get_literal = [&](ValueId id) {
    const bool is_size = categories_[id] != ValueCategory::activation && full_graph.values[id].producer != kNoNode &&
                         values.at(id).count() <= kMaxLiteralElementCount;
    return is_size ? values.at(id) : Tensor();
  };
  BoundSubgraph bound_subgraph{.nodes = {included_nodes.begin(), included_nodes.end()}};
  bound_subgraph.subgraph = extract_subgraph(full_graph, bound_subgraph.nodes, outputs, get_tensor_type, get_literal);
  for (const ValueId id : bound_subgraph.subgraph.inputs) bound_subgraph.inputs.push_back(values.at(id));
  return bound_subgraph;
}

Reproducer create_reproducer(const Finding& finding, const BoundSubgraph& bound_subgraph, const Tensor& expected,
                             const Tensor& observed) {
  Reproducer reproducer{
      .node = finding.place.nodes.front(),
      .title = {diagnostics::kFindingReproducerTitle(finding.op_type, finding.place.nodes.front(),
                                                     finding.diagnostics.summary, finding.diagnostics.evidence)},
      .model = bound_subgraph.subgraph.graph,
      .inputs = bound_subgraph.inputs};
  if (expected) reproducer.expected = {expected};
  if (observed) reproducer.observed = {observed};
  if (!expected || !observed || expected.shape() != observed.shape()) return reproducer;
  const Statistics statistics = compute_statistics(expected, observed);
  if (statistics.unequal_nonfinite == 0)
    reproducer.tolerance = {.rtol = 0, .atol = statistics.max_abs_diff / kReproducerToleranceDivisor};
  return reproducer;
}

}  // namespace tensorblame
