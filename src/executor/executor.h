#pragma once

#include <functional>
#include <span>
#include <utility>
#include <vector>

#include "executor/operator_context.h"
#include "graph/graph.h"
#include "graph/value.h"

namespace tensorblame {

// Runs `node` on `inputs`. Error messages include the file and node names.
std::vector<Value> run_node(const Graph& graph, const Node& node, std::span<const Value> inputs,
                            const PrecisionConfig& precision, NodeLog& log);

using PrecisionPolicy = std::function<PrecisionConfig(NodeId)>;

// Returns a policy that uses float64, except for floats that become indices: see graph/dependence.h.
PrecisionPolicy make_exact_policy(const Graph& graph);
PrecisionPolicy make_declared_policy();

struct RunOptions {
  PrecisionPolicy precision_policy;
  // The hooks may modify the values.
  std::function<void(NodeId, std::span<Value> outputs, const NodeLog&)> on_node_finished;
  std::function<void(NodeId, std::span<Value> inputs)> on_node_started;
  bool record_attributes = false;
};

using KnownValues = std::vector<std::pair<ValueId, Value>>;  // a later entry overrides an earlier one

inline KnownValues merge_known_values(KnownValues base, const KnownValues& overrides) {
  base.insert(base.end(), overrides.begin(), overrides.end());
  return base;
}

// One execution of the nodes that `requested_values` depend on. A value is released after its last consumer runs, so
// memory use is proportional to the live tensors. Two executions can be interleaved.
class GraphExecution {
 public:
  // `known_values` contains the graph inputs, and may override any other value.
  GraphExecution(const Graph& graph, const KnownValues& known_values, const std::vector<ValueId>& requested_values,
                 RunOptions options);

  // Runs nodes until value `id` is available, then returns and releases it. Call once for each entry of
  // `requested_values`, in any order.
  Value take_value(ValueId id);

 private:
  void run_next_node();
  void release_value(ValueId id);

  const Graph& graph_;
  RunOptions options_;
  std::vector<NodeId> schedule_;
  size_t next_index_ = 0;
  std::vector<Value> values_;
  std::vector<bool> is_ready_;
  std::vector<int> consumer_counts_;
};

// Pairs `inputs`, which are in the order of Graph::inputs, with their value ids.
KnownValues bind_inputs(const Graph& graph, std::span<const Value> inputs);
std::vector<Value> run_graph(const Graph& graph, const KnownValues& known_values, const RunOptions& options);
inline std::vector<Value> run_graph(const Graph& graph, std::span<const Value> inputs, const RunOptions& options) {
  return run_graph(graph, bind_inputs(graph, inputs), options);
}

}  // namespace tensorblame
