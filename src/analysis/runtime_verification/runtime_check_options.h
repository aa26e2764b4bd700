#pragma once

#include <string>
#include <vector>

#include "analysis/core/progress.h"
#include "analysis/core/reproducer.h"
#include "graph/runtime.h"
#include "tensorblame/report.h"

namespace tensorblame {

// Tensors that a device or framework recorded: any subset of a model's tensors, under arbitrary names.
struct Trace {
  std::string source;
  std::vector<std::vector<NamedTensor>> samples;  // one list for each sample of inputs
  bool is_reference = false;                      // the trace is trusted, so differences are attributed to the model
};

// Exactly one of `runtime` and `trace` is set.
struct RuntimeCheckOptions {
  Runtime* runtime = nullptr;
  const Trace* trace = nullptr;
  Gate gate;
  ProgressCallback progress;
  std::vector<Reproducer>* reproducers = nullptr;  // if not null, receives a reproducer for each reproducible finding
  bool assess_model_precision = true;              // if false, the caller assesses the model's number formats
  // If true, random nodes keep their simulated results, so that the outputs are comparable with another model's.
  bool uses_simulated_draws = false;
};

}  // namespace tensorblame
