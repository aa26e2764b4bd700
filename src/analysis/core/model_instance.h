#pragma once

#include <string_view>
#include <vector>

#include "analysis/core/output_mask.h"
#include "analysis/core/precision_policy.h"
#include "analysis/core/progress.h"
#include "executor/executor.h"
#include "support/vector_utils.h"
#include "tensorblame/report.h"

namespace tensorblame {

class ExecutionObserver;

using Outputs = std::vector<Tensor>;

// A graph with one input sample and its execution options. Policies and runs refer to `graph`, so `graph` is never
// modified: a stage that needs a different graph derives a new instance.
struct ModelInstance {
  Graph graph;
  KnownValues inputs;
  FusedActivationMap activations;
  ProgressCallback progress;
  bool accumulate_in_fp16 = false;        // see PrecisionConfig
  OutputMask mask;                        // `run` applies it to the outputs
  ExecutionObserver* observer = nullptr;  // if not null, records the runs

  // Returns an instance of `new_graph`, which must preserve value ids, with the inputs and options of this instance.
  ModelInstance with_graph(Graph new_graph) const;

  PrecisionPolicy create_policy(PrecisionConfig precision) const {
    precision.accumulate_in_fp16 = accumulate_in_fp16;
    return make_precision_policy(graph, precision, activations);
  }
  // Returns a policy with stochastic rounding and unlimited range, which measures rounding error alone.
  PrecisionPolicy create_stochastic_policy(PrecisionConfig::Mode mode, uint64_t seed) const;

  Outputs run(std::string_view stage, const RunOptions& options, const KnownValues& overrides = {}) const;
};

ModelInstance create_instance(const Graph& graph, const std::vector<Tensor>& inputs, const ProgressCallback& progress);

// Returns `instance` with `outputs` as its graph outputs. Pass an rvalue to avoid copying the graph.
[[nodiscard]] ModelInstance replace_outputs(ModelInstance instance, std::vector<ValueId> outputs);

Place get_location(const Node& node);

}  // namespace tensorblame
