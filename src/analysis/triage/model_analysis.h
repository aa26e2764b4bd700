#pragma once

#include <chrono>
#include <functional>
#include <optional>
#include <vector>

#include "analysis/pipelines/check.h"
#include "analysis/triage/model_result.h"

namespace tensorblame {

// One loaded model of a suite, with its analysis options.
struct ModelTask {
  const Graph* model = nullptr;
  const Graph* reference = nullptr;  // null unless two models are compared
  // Includes the runtime or the trace, if any. `reproducers` and `progress` are ignored.
  CheckOptions options;
  Runtime* reference_runtime = nullptr;
  std::optional<Trace> expected;  // stored expected outputs from an external source
  Tolerance tolerance;            // for ModelResult::match_counts if no gate is set
  // Failure minimisation stops at `deadline`, so that partial results are reported before the timeout.
  std::chrono::steady_clock::time_point deadline = std::chrono::steady_clock::time_point::max();
  // Runs `check` or `diff` on the models. The arguments replace `options` and `reference_runtime`.
  std::function<Report(const CheckOptions&, Runtime*)> run_pipeline;
};

struct ModelAnalysis {
  ModelResult model_result;
  std::vector<std::optional<Reproducer>> reproducers;  // indexed by failure record
};

// Calls `task.run_pipeline`, and classifies the failures for grouping across models.
ModelAnalysis analyse_model(const ModelTask& task);

}  // namespace tensorblame
