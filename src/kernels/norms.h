#pragma once

#include <span>

#include "tensor/tensor.h"

// Normalisations composed from kernels/reduce.h. Axis 1 is the channel axis.
namespace tensorblame {

// Both tensors retain the reduced axes.
struct Moments {
  Tensor mean;
  Tensor variance;
};
Moments compute_moments(const Tensor& x, std::span<const int64_t> axes);
Tensor p_norm(const Tensor& x, double p, std::span<const int64_t> axes);
Tensor log_sum_exp(const Tensor& x, std::span<const int64_t> axes);

// The statistics, scale and bias have one value for each channel.
Tensor batch_norm(const Tensor& x, const Moments& statistics, const Tensor& scale, const Tensor& bias, double epsilon);
// The scale and bias have one value for each channel, or for each group.
Tensor group_norm(const Tensor& x, int64_t group_count, const Tensor& scale, const Tensor& bias, double epsilon,
                  double* max_square = nullptr);
// x / (bias + alpha * the mean square of `size` neighbouring channels) ^ beta
Tensor local_response_norm(const Tensor& x, int64_t size, double alpha, double beta, double bias);

}  // namespace tensorblame
