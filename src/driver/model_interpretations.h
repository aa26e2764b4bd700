#pragma once

#include <functional>
#include <vector>

#include "driver/model_analysis.h"

namespace tensorblame::driver {

// Returns the report of `analyse_models` on `models`. If that throws, finds a defect or is inconclusive, and a model
// has another interpretation (see ModelFormat::reinterpret_model) for which it does none of these, returns that report.
// `reproducers`, to which `analyse_models` appends, may be null.
Report analyse_interpretations(const LoadedModels& models, std::vector<Reproducer>* reproducers,
                               const std::function<Report(const LoadedModels&)>& analyse_models);

}  // namespace tensorblame::driver
