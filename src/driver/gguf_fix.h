#pragma once

#include "analysis/mixed_precision/fix.h"
#include "driver/options.h"
#include "support/output_file.h"

namespace tensorblame::driver {

// Writes a file for `llama-quantize --tensor-type-file` that leaves the costliest tensors of `model` unquantised.
FixReport fix_gguf_model(const Graph& model, FixOptions fix_options, const CommandOptions& options,
                         const Paths& input_paths);

}  // namespace tensorblame::driver
