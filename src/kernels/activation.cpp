#include "kernels/activation.h"

#include <cmath>

#include "kernels/convert.h"
#include "kernels/elementwise.h"

namespace tensorblame {
namespace {

Tensor is_negative(const Tensor& x) { return apply(BinaryOp::less, x, Tensor::scalar(0)); }

}  // namespace

Tensor clip(const Tensor& x, const Tensor& low, const Tensor& high) {
  if (is_float(x.storage())) return clamp(x, low ? to_float(low) : -HUGE_VAL, high ? to_float(high) : HUGE_VAL);
  const Tensor lower_bounded = low ? apply(BinaryOp::maximum, x, reshape(low, {})) : x;
  return high ? apply(BinaryOp::minimum, lower_bounded, reshape(high, {})) : lower_bounded;
}

Tensor relu(const Tensor& x) { return clip(x, Tensor::scalar(0, x.type()), {}); }

Tensor leaky_relu(const Tensor& x, const Tensor& slope) { return where(is_negative(x), x * slope, x); }

Tensor thresholded_relu(const Tensor& x, double threshold) {
  return where(apply(BinaryOp::less, Tensor::scalar(threshold), x), x, Tensor::scalar(0, x.type()));
}

Tensor elu(const Tensor& x, double alpha) { return where(is_negative(x), apply(UnaryOp::expm1, x) * alpha, x); }

Tensor hard_sigmoid(const Tensor& x, double alpha, double beta) { return clamp(x, 0, 1, alpha, beta); }

Tensor scale_and_shift(const Tensor& x, double alpha, double beta) { return x * alpha + beta; }

Tensor scaled_tanh(const Tensor& x, double alpha, double beta) { return apply(UnaryOp::tanh, x * beta) * alpha; }

Tensor softsign(const Tensor& x) { return x / (apply(UnaryOp::abs, x) + 1); }

Tensor swish(const Tensor& x, double alpha) { return x * apply(UnaryOp::sigmoid, alpha == 1 ? x : x * alpha); }

}  // namespace tensorblame
