#include "analysis/core/model_instance.h"

#include <algorithm>
#include <limits>
#include <utility>

#include "analysis/core/stage_progress.h"
#include "graph/dependence.h"
#include "kernels/statistics.h"

namespace tensorblame {

ModelInstance ModelInstance::with_graph(Graph new_graph) const {
  return {std::move(new_graph), inputs, activations, progress, accumulate_in_fp16, mask, observer};
}

PrecisionPolicy ModelInstance::create_stochastic_policy(PrecisionConfig::Mode mode, uint64_t seed) const {
  return [base_policy = create_policy({.mode = mode, .rounding = {.limit_range = false}}),
          computes_indices = find_index_computation_nodes(graph), seed](NodeId id) {
    PrecisionConfig precision = base_policy(id);
    if (!computes_indices[id]) precision.rounding.seed = seed;  // an off-by-one size would make the run fail
    return precision;
  };
}

Outputs ModelInstance::run(std::string_view stage, const RunOptions& options, const KnownValues& overrides) const {
  StageProgress stage_progress(progress, stage);
  RunOptions reporting_options = options;
  reporting_options.on_node_finished = [&](NodeId id, std::span<Value> values, const NodeLog& log) {
    if (options.on_node_finished) options.on_node_finished(id, values, log);
    stage_progress.report(graph.nodes[id], static_cast<double>(id) / static_cast<double>(graph.nodes.size()));
  };
  Outputs outputs;
  for (const Value& value : run_graph(graph, merge_known_values(overrides, inputs), reporting_options))
    outputs.push_back(apply_output_mask(flatten_value(value), mask));
  return outputs;
}

ModelInstance create_instance(const Graph& graph, const std::vector<Tensor>& inputs, const ProgressCallback& progress) {
  return {.graph = graph,
          .inputs = bind_inputs(graph, std::vector<Value>(inputs.begin(), inputs.end())),
          .progress = progress};
}

ModelInstance replace_outputs(ModelInstance instance, std::vector<ValueId> outputs) {
  instance.graph.outputs = std::move(outputs);
  return instance;
}

Place get_location(const Node& node) { return {.nodes = {node.name}, .scope = node.scope, .line = node.source_line}; }

}  // namespace tensorblame
