#pragma once

#include <vector>

#include "tensor/tensor.h"

// Reduces all elements of a tensor to one number.
namespace tensorblame {

// Returns the axes to reduce to obtain one value per index of `excluded_axis`.
Shape get_axes_except(int rank, int excluded_axis);

double compute_element_mean(const Tensor& x);

double compute_element_sum(const Tensor& x);

double compute_max_magnitude(const Tensor& x);

double get_min_element(const Tensor& tensor);
double get_max_element(const Tensor& tensor);

// Returns the upper median. `values` must not be empty.
double compute_median_value(std::vector<double> values);

}  // namespace tensorblame
