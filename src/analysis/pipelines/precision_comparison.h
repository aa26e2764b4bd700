#pragma once

#include "analysis/constant_matching/constant_matching.h"
#include "analysis/core/model_instance.h"
#include "analysis/pipelines/compared_output.h"
#include "analysis/pipelines/diff.h"
#include "analysis/runtime_verification/node_verifier.h"

namespace tensorblame {

// A model with the outputs that its runtime computed. Outputs that are not in `observed` are simulated.
struct ObservedInstance {
  const ModelInstance& instance;
  const Observations& observed;
};

// Output i of both models corresponds to `exact[i]`.
struct PrecisionComparisonInputs {
  ObservedInstance reference;
  ObservedInstance candidate;
  const Outputs& exact;
  const ConstantPairs& constants;
  const DiffOptions& options;
  ComparedOutputs& compared_outputs;  // receives the tensors of the report's outputs, if they are known
};

// Adds the output statistics and the precision findings of both models to `report`.
void compare_precision(const PrecisionComparisonInputs& inputs, Report& report);

// Adds the output statistics of both models and the precision findings of `repaired_instance` to `report`, for a
// candidate that has a defect. See FaultConfirmationResult for `repaired_instance` and `faulty_outputs`.
void compare_precision_with_defects(const PrecisionComparisonInputs& inputs, ModelInstance repaired_instance,
                                    Outputs faulty_outputs, Report& report);

}  // namespace tensorblame
