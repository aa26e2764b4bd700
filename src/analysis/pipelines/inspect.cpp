#include "analysis/pipelines/inspect.h"

#include <algorithm>
#include <functional>
#include <map>

namespace tensorblame {
namespace {

struct GraphStatistics {
  int64_t node_count = 0;
  int64_t subgraph_count = 0;
  std::map<std::string, int64_t> operators;
  std::map<DType, WeightTotal> weights;
  std::map<std::pair<std::string, std::string>, std::vector<std::string>> unsupported;  // by operator and reason

  void add_weight(const Tensor& weight) {
    WeightTotal& total = weights[weight.type()];
    total.type = weight.type();
    ++total.tensor_count;
    total.element_count += weight.count();
    total.byte_count += (weight.count() * get_dtype_info(weight.type()).bits + 7) / 8;
  }

  void add_graph(const Graph& graph) {
    node_count += std::ssize(graph.nodes);
    for (const ValueInfo& value : graph.values) {
      if (value.constant) add_weight(value.constant);
    }
    for (const Node& node : graph.nodes) {
      ++operators[node.op_type];
      if (node.op == nullptr) unsupported[{node.op_type, node.unsupported_reason}].push_back(node.name);
      for (const Attribute& attribute : node.attributes) {
        if (const auto* subgraph = std::get_if<std::shared_ptr<const Graph>>(&attribute.value)) {
          ++subgraph_count;
          add_graph(**subgraph);
        }
      }
    }
  }
};

std::vector<Port> describe_ports(const Graph& graph, const std::vector<ValueId>& ids) {
  std::vector<Port> result;
  result.reserve(ids.size());
  for (const ValueId id : ids) result.push_back({graph.values[id].name, graph.values[id].type, graph.values[id].shape});
  return result;
}

}  // namespace

Inspection inspect(const Graph& graph) {
  GraphStatistics statistics;
  statistics.add_graph(graph);
  Inspection inspection{.model = {graph.source, graph.format, statistics.node_count},
                        .subgraph_count = statistics.subgraph_count,
                        .inputs = describe_ports(graph, graph.inputs),
                        .outputs = describe_ports(graph, graph.outputs)};
  for (const auto& [op_type, count] : statistics.operators) inspection.operators.push_back({op_type, count});
  for (const auto& [type, total] : statistics.weights) inspection.weights.push_back(total);
  for (const auto& [op_type_and_reason, nodes] : statistics.unsupported)
    inspection.unsupported.push_back({op_type_and_reason.first, op_type_and_reason.second, nodes});
  std::ranges::stable_sort(inspection.operators, std::greater(), &OperatorCount::count);
  std::ranges::stable_sort(inspection.weights, std::greater(), &WeightTotal::byte_count);
  return inspection;
}

}  // namespace tensorblame
