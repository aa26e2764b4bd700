#pragma once

#include <cstdint>
#include <limits>
#include <map>
#include <span>
#include <string>
#include <vector>

#include "graph/graph.h"
#include "graph/value.h"

namespace tensorblame::inputs {

// The progress of a model on inputs of one set of sizes.
struct ProbeResult {
  static constexpr int64_t kCompleted = std::numeric_limits<int64_t>::max();

  int64_t started_node_count = 0;  // includes the node that failed; kCompleted if none did
  // The numbers that the failing node could require to be equal, or to divide each other.
  std::vector<int64_t> axis_sizes;
  std::vector<int64_t> element_counts;

  bool has_completed() const { return started_node_count == kCompleted; }
};

// Tests whether a model accepts input sizes. Only the shapes of the results are correct: a contraction is computed once
// for each signature, so repeated layers read no weights.
class SizeProbe {
 public:
  explicit SizeProbe(const Graph& model);

  // An unsupported node ends the run as if it had completed.
  ProbeResult run_model(std::span<const Tensor> inputs);

 private:
  std::vector<Value> run_contraction(const Node& node, std::span<const Value> operands);

  const Graph& model_;
  Graph scheduled_graph_;  // `model_` with no-ops for its contractions
  std::map<std::string, std::vector<Value>> placeholders_by_signature_;
};

}  // namespace tensorblame::inputs
