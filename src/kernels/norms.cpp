#include "kernels/norms.h"

#include <algorithm>
#include <cfloat>

#include "kernels/convert.h"
#include "kernels/elementwise.h"
#include "kernels/reduce.h"
#include "kernels/tensor_manipulation.h"
#include "support/fail.h"

namespace tensorblame {

Moments compute_moments(const Tensor& x, std::span<const int64_t> axes) {
  const Tensor mean = reduce(Reduction::mean, x, axes);
  const Tensor centred_input = x - mean;
  return {mean, reduce(Reduction::mean, centred_input * centred_input, axes)};
}

Tensor p_norm(const Tensor& x, double p, std::span<const int64_t> axes) {
  if (p == 1) return reduce(Reduction::sum, apply(UnaryOp::abs, x), axes);
  if (p == 2) return apply(UnaryOp::sqrt, reduce(Reduction::sum, x * x, axes));
  const Tensor powers = apply(BinaryOp::power, apply(UnaryOp::abs, x), Tensor::scalar(p));
  return apply(BinaryOp::power, reduce(Reduction::sum, powers, axes), Tensor::scalar(1 / p));
}

Tensor log_sum_exp(const Tensor& x, std::span<const int64_t> axes) {
  // Clamping `shift` to a finite value prevents an infinite maximum from producing NaN.
  const Tensor shift = clamp(reduce(Reduction::maximum, x, axes), -DBL_MAX, DBL_MAX);
  return apply(UnaryOp::log, reduce(Reduction::sum, apply(UnaryOp::exp, x - shift), axes)) + shift;
}

Tensor batch_norm(const Tensor& x, const Moments& statistics, const Tensor& scale, const Tensor& bias, double epsilon) {
  const Tensor factor = scale / apply(UnaryOp::sqrt, statistics.variance + epsilon);
  const Tensor shift = bias - statistics.mean * factor;
  const auto broadcast_per_channel = [&](const Tensor& values) {
    return (x.rank() > 1 ? align_to_axis(values, 1, x.rank()) : values).broadcast_to(x.shape());
  };
  return x * broadcast_per_channel(factor) + broadcast_per_channel(shift);
}

Tensor group_norm(const Tensor& x, int64_t group_count, const Tensor& scale, const Tensor& bias, double epsilon,
                  double* max_square) {
  require_min_rank(x, 2, "the input");
  const Tensor grouped_input = reshape(
      x, {x.size(0), group_count, divide_evenly(x.size(1), group_count), count_elements_in_axes(x, 2, x.rank())});
  const auto reshape_per_group = [&](const Tensor& values) {
    return reshape(values, {group_count, values.count() / group_count, 1});
  };
  const NormalisationOptions options{.first_axis = 2,
                                     .epsilon = epsilon,
                                     .scale = reshape_per_group(scale),
                                     .bias = reshape_per_group(bias),
                                     .max_square = max_square};
  return reshape(normalise(grouped_input, options), x.shape());
}

Tensor local_response_norm(const Tensor& x, int64_t size, double alpha, double beta, double bias) {
  require_min_rank(x, 2, "the input");
  if (size < 1) fail("local response normalisation size must be positive, got {}", size);
  if (x.count() == 0) return x;
  const int64_t channel_count = x.size(1);
  Shape pad_before(x.rank());
  Shape pad_after(x.rank());
  pad_before[1] = std::min((size - 1) / 2, channel_count);
  pad_after[1] = std::min(size / 2, channel_count);
  const Tensor squares = pad(x * x, pad_before, pad_after, Padding::constant);
  Tensor sum = squares.slice(1, 0, channel_count);
  for (int64_t shift = 1; shift <= pad_before[1] + pad_after[1]; ++shift)
    sum = sum + squares.slice(1, shift, channel_count);
  return x / apply(BinaryOp::power, sum * (alpha / static_cast<double>(size)) + bias, Tensor::scalar(beta));
}

}  // namespace tensorblame
