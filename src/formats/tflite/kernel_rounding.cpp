#include "formats/tflite/kernel_rounding.h"

#include <algorithm>
#include <cmath>

#include "kernels/convert.h"
#include "kernels/elementwise.h"
#include "kernels/reduce.h"
#include "kernels/tensor_manipulation.h"

namespace tensorblame::tflite {
namespace {

constexpr int kSymmetricVariant = 1;
constexpr int kLastAxisVariant = 3;

// Returns the step of the 8-bit quantiser of each group of elements that `axes` span. Both ranges include zero.
Tensor compute_dynamic_steps(const Tensor& x, const Shape& axes, bool is_symmetric) {
  const Tensor zero = Tensor::scalar(0);
  const Tensor highest = apply(BinaryOp::maximum, reduce(Reduction::maximum, x, axes), zero);
  const Tensor lowest = apply(BinaryOp::minimum, reduce(Reduction::minimum, x, axes), zero);
  const Tensor steps = is_symmetric ? apply(BinaryOp::maximum, highest, -lowest) / 127 : (highest - lowest) / 255;
  return where(apply(BinaryOp::equal, steps, zero), Tensor::scalar(1), steps);
}

}  // namespace

Tensor round_half_up(const Tensor& x) { return apply(UnaryOp::floor, x + 0.5); }

Tensor apply_kernel_rounding(OperatorContext& context, const Tensor& result, IntegerKernel kernel,
                             std::span<const Quantisation> inputs, const Quantisation& output) {
  if (output.scale.rank() > 0 || output.has_zero_scale() || result.count() == 0 || context.input(0).count() == 0)
    return result;
  KernelOperands operands{.context = context,
                          .inputs = inputs,
                          .steps = result.with_type(DType::f64) / output.scale,
                          .output_scale = to_float(output.scale),
                          .output_type = output.zero_point.type(),
                          .variant = static_cast<KernelVariant>(context.precision().spec_variant),
                          .tie_offset = context.precision().tie_offset};
  Tensor steps = kernel(operands);
  if (!steps) return result;
  // An optimised kernel has a vector loop, and scalar code for the remaining elements.
  if (operands.variant == KernelVariant::optimised) {
    operands.is_vectorised = true;
    steps = apply(operands.tie_offset < 0 ? BinaryOp::minimum : BinaryOp::maximum, steps, kernel(operands));
  }
  return steps * output.scale;
}

Tensor compute_contraction(const Operands& operands, const Tensor& x, const Tensor& weight, const Tensor& bias,
                           int first_shared_axis, const Contraction& contract) {
  const PrecisionConfig& precision = operands.context.precision();
  if (!operands.has_quantised_weight_only || precision.spec_variant == 0 || x.count() == 0)
    return contract(x, weight, bias);
  const Tensor values = as_floats(x).with_type(DType::f64);
  const Shape axes =
      make_axis_range(precision.spec_variant == kLastAxisVariant ? x.rank() - 1 : first_shared_axis, x.rank());
  const Tensor steps = compute_dynamic_steps(values, axes, precision.spec_variant == kSymmetricVariant);
  const Tensor upper = round_half_up(values / steps + std::abs(precision.tie_offset)) * steps;
  const Tensor lower = round_half_up(values / steps - std::abs(precision.tie_offset)) * steps;
  const Tensor centre = contract((upper + lower) / 2, weight, bias);
  const Tensor radius = contract((upper - lower) / 2, apply(UnaryOp::abs, weight), {});
  return (precision.tie_offset > 0 ? centre + radius : centre - radius).with_type(x.type());
}

}  // namespace tensorblame::tflite
