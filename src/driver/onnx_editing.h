#pragma once

#include <string>

#include "analysis/mixed_precision/fix.h"
#include "driver/options.h"
#include "driver/result.h"
#include "support/output_file.h"
#include "tensorblame/repair.h"

// The parts of `fix` and `rewrite` that modify an ONNX file. Both write `options.output_path` atomically, and reject
// an output path that is one of `input_paths`.
namespace tensorblame::driver {

// Whether `fix` and `rewrite` can modify the file of `model`.
bool is_editable(const Graph& model);

// Writes no model if the outcome is `infeasible`.
FixReport fix_onnx_model(const Graph& model, FixOptions fix_options, const CommandOptions& options,
                         const Paths& input_paths);

// Applies the rules and diffs the result against `model`. Writes no model if no rule matches. Throws SyntaxError for an
// invalid rule.
RewriteReport rewrite_onnx_model(const Graph& model, const CommandOptions& options, const Paths& input_paths,
                                 const ProgressCallback& progress);

}  // namespace tensorblame::driver
