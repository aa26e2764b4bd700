#pragma once

#include <vector>

// The decisions that use the constants of numerics/thresholds/precision.h. All errors are relative.
namespace tensorblame {

// Returns true if an element of `errors` is too large to be a random deviation from that of `rounding_errors`.
bool has_unexplained_error(const std::vector<double>& errors, const std::vector<double>& rounding_errors);

// Returns true if a node amplifies `input_error` to an `output_error` that can account for `model_error`.
bool is_amplified_error(double input_error, double output_error, double model_error);

// Returns the largest error that a cause may produce on another sample, if it produces `error` on one.
double extrapolate_sample_error(double error);

// Returns, for each output, the error on one sample that keeps other samples within `compute_error_limits`.
std::vector<double> compute_default_budgets(const std::vector<double>& rounding_errors);

}  // namespace tensorblame
