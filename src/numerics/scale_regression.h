#pragma once

#include "kernels/distance.h"
#include "tensor/tensor.h"

// Regression statistics of a weight and its compressed copy.
namespace tensorblame {

// Returns the relative width of the confidence interval of a scale factor fitted to `element_count` elements.
// `slope_difference` is the relative difference between the slopes of the two regressions.
double compute_scale_interval_width(double slope_difference, double element_count);

// Sums of squares over all elements.
struct SquaredSums {
  SquaredSums(const Tensor& original, const Tensor& copy)
      : copy_squares(check_encoding(copy, copy, DType::f64).value_square_sum) {
    const EncodingStatistics loss = check_encoding(original, copy, DType::f64);
    original_squares = loss.value_square_sum;
    error_squares = loss.error_square_sum;
  }
  double dot_product() const { return (original_squares + copy_squares - error_squares) / 2; }

  double copy_squares;
  double original_squares;
  double error_squares;
};

}  // namespace tensorblame
