#pragma once

#include <functional>
#include <span>

#include "formats/tflite/operators.h"

// The integer arithmetic in which correct LiteRT kernels differ. PrecisionConfig::spec_variant selects one kind. A
// positive or negative PrecisionConfig::tie_offset gives the highest or the lowest result that the ties within that
// distance permit.
namespace tensorblame::tflite {

// The nonzero values of PrecisionConfig::spec_variant for an integer result. Variant 0 rounds the exact result once.
enum class KernelVariant : uint8_t {
  // Rounds the product with a multiplier's mantissa, and again after the shift by its exponent.
  reference = 1,
  optimised = 2,
  // XNNPACK, the 16-bit kernels, or a build with TFLITE_SINGLE_ROUNDING; each operator needs at most one of them.
  other = 3,
};

struct KernelOperands {
  OperatorContext& context;
  std::span<const Quantisation> inputs;
  Tensor steps;  // the exact result, in output steps
  double output_scale;
  DType output_type;
  KernelVariant variant;
  double tie_offset;
  bool is_vectorised = false;  // a right shift rounds ties upwards, and not away from zero
};

// Returns the real values that `kernel` gives the quantiser `output`, in place of the exact `result`.
Tensor apply_kernel_rounding(OperatorContext& context, const Tensor& result, IntegerKernel kernel,
                             std::span<const Quantisation> inputs, const Quantisation& output);

Tensor round_half_up(const Tensor& x);

// A function that is linear in `x` and in `weight`, plus `bias`, which may be empty.
using Contraction = std::function<Tensor(const Tensor& x, const Tensor& weight, const Tensor& bias)>;

// Returns `contract(x, weight, bias)`. If only the weight is quantised, a kernel quantises `x` to 8 bits although the
// file does not declare it, with one scale for each index of the axes before `first_shared_axis`. Variant 1 is
// symmetric, variant 2 asymmetric, and variant 3 asymmetric with a scale for each index of all axes but the last.
Tensor compute_contraction(const Operands& operands, const Tensor& x, const Tensor& weight, const Tensor& bias,
                           int first_shared_axis, const Contraction& contract);

}  // namespace tensorblame::tflite
