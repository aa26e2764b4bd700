#include "analysis/pipelines/stored_graph.h"

namespace tensorblame {

ModelInstance create_stored_instance(const ModelInstance& instance, const Graph& stored_graph) {
  GraphExecution execution(instance.graph, instance.inputs, stored_graph.inputs, {make_declared_policy()});
  ModelInstance stored_instance = instance.with_graph(stored_graph);
  stored_instance.inputs.clear();
  for (const ValueId id : stored_graph.inputs) stored_instance.inputs.emplace_back(id, execution.take_value(id));
  return stored_instance;
}

Observations convert_stored_outputs(const ModelInstance& instance, const Observations& observed) {
  const Graph& graph = instance.graph;
  const KnownValues known_values(observed.begin(), observed.end());
  Observations outputs;
  for (const ValueId output : graph.outputs) {
    ValueId source = output;
    while (!observed.contains(source) && graph.values[source].producer != kNoNode) {
      const Node& node = graph.nodes[graph.values[source].producer];
      if (!node.has_trait(kDataMovement | kDequantises) || node.inputs.empty() || node.inputs[0] == kNoValue) break;
      source = node.inputs[0];
    }
    if (observed.contains(source))
      outputs[output] =
          GraphExecution(graph, known_values, {output}, {make_declared_policy()}).take_value(output).tensor;
  }
  return outputs;
}

}  // namespace tensorblame
