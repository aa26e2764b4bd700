#pragma once

#include "analysis/mixed_precision/fix.h"
#include "driver/options.h"
#include "support/output_file.h"

namespace tensorblame::driver {

// Whether `fix` writes an ai-edge-quantizer recipe for `model`.
bool has_quantiser_recipe(const Graph& model);

// Writes the recipe entries that exclude the selected operators to `options.output_path`, unless the outcome is
// `infeasible`. Rejects an output path that is one of `input_paths`.
FixReport fix_with_quantiser_recipe(const Graph& model, FixOptions fix_options, const CommandOptions& options,
                                    const Paths& input_paths);

}  // namespace tensorblame::driver
