#pragma once

#include <functional>

#include "analysis/pipelines/check.h"
#include "driver/model_loading.h"

// The steps of an analysis that are specific to generation graphs.
namespace tensorblame::driver {

// Removes the user's tokens from `request` if a decoder was unrolled, because its steps may divide them differently.
void remove_unrolled_tokens(const LoadedModels& models, InputRequest& request);

// Returns the report of `analyse_models`, which receives runtimes that run an unrolled decoder step by step. The report
// of a generation graph names each node once.
Report analyse_decode_steps(const LoadedModels& models, const CheckOptions& options, Runtime* reference_runtime,
                            const std::function<Report(const CheckOptions&, Runtime*)>& analyse_models);

}  // namespace tensorblame::driver
