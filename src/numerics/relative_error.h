#pragma once

#include <vector>

#include "numerics/output_error.h"
#include "tensor/tensor.h"
#include "tensorblame/statistics.h"

// Measures the relative error of whole tensors, such as model outputs.
namespace tensorblame {

// Returns the relative L2 error or, for integers, the fraction of unequal elements. Returns infinity if the element
// counts or the non-finite values differ. For a model output, use `compute_output_error`.
double compute_relative_error(const Tensor& expected, const Tensor& actual);

// Returns `compute_output_error` for each output, which is infinite for a failed run.
std::vector<double> compute_output_errors(const std::vector<Tensor>& expected, const std::vector<Tensor>& actual);

double get_max_error(const std::vector<double>& errors);

// `compute_output_error` and the RMS of the scaled distance, which also responds to errors in single small elements.
struct OutputDeviation {
  double relative = 0;
  double scaled = 0;
};
OutputDeviation compute_deviation(const Tensor& expected, const Tensor& actual);

// Returns `compute_relative_error` for the `statistics` of non-empty tensors. `storage` is the storage dtype of the
// expected tensor.
double to_relative_error(const Statistics& statistics, DType storage);

// Returns the smallest rtol = atol at which all elements match, or infinity if there is none.
double compute_required_tolerance(const Statistics& statistics);

// Returns 0 for equal infinities or two NaNs, and infinity if only one value is NaN.
double compute_abs_difference(double expected, double actual);

}  // namespace tensorblame
