#pragma once

#include <functional>
#include <optional>
#include <string>

#include "analysis/core/progress.h"
#include "analysis/inputs/inputs.h"
#include "executor/revision.h"
#include "tensorblame/repair.h"

namespace tensorblame {

struct FixOptions {
  InputRequest inputs;
  // If null, the float32 model is converted to `low_type`. Otherwise the model is already in `low_type` or quantised.
  const Graph* reference = nullptr;
  DType low_type = DType::f16;
  std::optional<double> budget;  // limits each output's relative error; default: twice its rounding error estimate
  double headroom = 1;
  bool augments_images = true;  // detects quantisers that saturate on other inputs
  TypeRules rules;
  // Writes and reloads the repaired model. If this callback is empty, the result is only a node list and quantisers are
  // not removed.
  std::function<Graph(const RevisedGraph&)> write_model;
  ProgressCallback progress;
};

// Returns the text of a diagnostic, for the message of an exception.
using DiagnosticRenderer = std::string (*)(const Diagnostic&);

FixReport fix_precision(const Graph& model, const FixOptions& options, DiagnosticRenderer render_diagnostic);

// Returns the more frequent of float16 and bfloat16 among the values of `model`; float16 if neither occurs.
DType find_low_precision_type(const Graph& model);

}  // namespace tensorblame
