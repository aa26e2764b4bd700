#pragma once

#include <string>
#include <vector>

#include "analysis/mixed_precision/fix.h"

namespace tensorblame {

struct WeightSelection {
  FixReport report;
  std::vector<std::string> weight_names;
};

// For a model in which only weights are quantised, and whose outputs are in the order of those of `options.reference`.
// Selects the weights that must have their original values to meet the budget, by their error for each element.
WeightSelection select_unquantised_weights(const Graph& model, const FixOptions& options);

}  // namespace tensorblame
