#pragma once

#include <map>
#include <optional>
#include <span>
#include <string>

#include "analysis/triage/model_analysis.h"

namespace tensorblame {

// The results of analysing a model, other than its Report.
struct ClassificationInputs {
  const Graph& model;
  std::span<const NodeKind> kinds;  // indexed by node
  std::span<const Reproducer> reproducers;
  const RuntimeResult* failure = nullptr;      // the runtime's failure on the whole model, if any
  std::span<const RuntimeResult> failed_runs;  // including runs of subgraphs
  const Trace* trace = nullptr;
  std::optional<FailureRecord> stored_output_mismatch;
  std::map<std::string, NodeKind> fused_kernels;  // see `find_fused_kernels`
};

// Sets `model_result.failures` and `model_result.passing_nodes`.
ModelAnalysis classify_failures(ModelResult model_result, const ClassificationInputs& inputs);

}  // namespace tensorblame
