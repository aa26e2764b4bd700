#pragma once

#include <vector>

#include "numerics/error_model.h"

// Derives limits for the relative errors of outputs, and compares errors with them.
namespace tensorblame {

// Returns, for each output, the relative error above which the output is classified as incorrect.
std::vector<double> compute_error_limits(std::vector<double> rounding_errors, double margin = kNoiseMargin);

// Returns true if any element of `errors` exceeds the corresponding element of `limits`.
bool exceeds_limits(const std::vector<double>& errors, const std::vector<double>& limits);

// Returns the maximum ratio of an output's error to its budget.
double compute_budget_ratio(const std::vector<double>& errors, const std::vector<double>& budgets);

}  // namespace tensorblame
