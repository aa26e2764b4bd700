#pragma once

#include <functional>
#include <vector>

#include "analysis/inputs/shape_resolution.h"
#include "analysis/inputs/size_probe.h"

// Finds sizes that a model accepts for the dynamic axes that neither the user nor the file determines.
namespace tensorblame::inputs {

struct SizeProblem {
  const std::vector<InputSlot>& slots;
  std::function<ResolvedShapes(SampleVariant, const AxisSizes&)> resolve_shapes;
  std::function<ProbeResult(const ResolvedShapes&)> probe_shapes;
};

// Returns the sizes that must replace the defaults of the standard sample. The result is empty if the model accepts the
// defaults, or none of the sizes that were tried.
AxisSizes solve_standard_sizes(const SizeProblem& problem);

// Returns `standard_sizes` with the image sizes that are closest to the odd defaults, and that the model accepts.
AxisSizes solve_odd_image_sizes(const SizeProblem& problem, const AxisSizes& standard_sizes);

}  // namespace tensorblame::inputs
