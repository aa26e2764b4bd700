#pragma once

#include <optional>
#include <vector>

#include "analysis/core/progress.h"
#include "analysis/core/reproducer.h"
#include "analysis/inputs/inputs.h"
#include "analysis/runtime_verification/runtime_check_options.h"
#include "graph/correction.h"
#include "graph/runtime.h"
#include "tensorblame/report.h"

namespace tensorblame {

struct CheckOptions {
  InputRequest inputs;
  // If neither `runtime` nor `trace` is set, declared mode is compared with exact mode.
  Runtime* runtime = nullptr;
  std::optional<Trace> trace;
  Gate gate;
  ProgressCallback progress;
  std::vector<Reproducer>* reproducers = nullptr;  // if not null, receives a reproducer for each reproducible finding
  bool assess_model_precision = true;              // if false, the caller assesses the model's number formats
  bool accumulate_in_fp16 = false;                 // see PrecisionConfig
  bool collect_profile = false;                    // see Report::profile
  std::vector<Correction>* corrections = nullptr;  // if not null, receives the corrections of the findings of `diff`
};

Report check(const Graph& model, const CheckOptions& options);

}  // namespace tensorblame
