#pragma once

#include <functional>
#include <optional>

#include "driver/model_analysis.h"
#include "support/output_file.h"
#include "tensorblame/repair.h"

namespace tensorblame::driver {

// Repairs the precision of a model without defects, and writes the output.
using PrecisionRepair = std::function<FixReport(const Graph&)>;

// Corrects the wrong attributes and constants of the ONNX candidate of `models`, which were loaded with `options`.
// Writes `options.output_path` only if `diff` then finds no defect; `repair_precision` handles any remaining error.
// Returns nullopt, and writes nothing, if the model has no defect.
std::optional<FixReport> correct_defects(const LoadedModels& models, const CommandOptions& options,
                                         const Paths& input_paths, const ProgressCallback& progress,
                                         const PrecisionRepair& repair_precision);

}  // namespace tensorblame::driver
