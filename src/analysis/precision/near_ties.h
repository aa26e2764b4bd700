#pragma once

#include <optional>

#include "analysis/constant_matching/constant_matching.h"
#include "analysis/core/model_instance.h"
#include "analysis/core/tensor_comparison.h"

// Separates flipped decisions from the error of their operands. A decision is the result of a discontinuous node on
// activations, such as ArgMax or TopK. An arbitrarily small error flips it at a tie, so its own error measures nothing.
namespace tensorblame {

// A model in which each flipped decision has its exact-mode result, and the operands of these decisions are additional
// outputs. If the number formats are adequate for this model, the flips are near-ties.
struct CorrectedDecisionModel {
  ModelInstance instance;
  Outputs exact;
  Diagnostic note;  // describes the flips as near-ties
};

// Returns nullopt if declared mode flips no decision, or flips too many elements for ties to be the cause.
std::optional<CorrectedDecisionModel> correct_flipped_decisions(const ModelInstance& instance,
                                                                const ConstantPairs& constants, const Outputs& exact);

// Compares outputs whose element counts differ because of a flipped decision, such as non-maximum suppression. Both are
// flattened, and the shorter is padded with zeros.
TensorComparison compare_resized_outputs(const NamedTensor& expected, const NamedTensor& actual, const Gate& gate);

}  // namespace tensorblame
