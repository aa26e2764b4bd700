#pragma once

#include "analysis/pipelines/check.h"
#include "analysis/pipelines/named_sample.h"
#include "driver/model_loading.h"
#include "driver/options.h"

// The steps that `diff`, `check` and each job of a suite share, so that they give the same findings.
namespace tensorblame::driver {

// Loads the inputs and the trace. The caller sets `runtime`, `progress` and `reproducers`.
CheckOptions make_check_options(const LoadedModels& models, const CommandOptions& options,
                                bool is_trace_reference = false);

// Runs `diff` if there is a reference model, and otherwise `check`. See DiffOptions for `used_samples`.
Report analyse_loaded_models(const LoadedModels& models, const CommandOptions& options,
                             const CheckOptions& check_options, Runtime* reference_runtime,
                             std::vector<NamedSample>* used_samples);

}  // namespace tensorblame::driver
