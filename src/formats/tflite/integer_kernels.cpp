#include "formats/tflite/integer_kernels.h"

#include <algorithm>
#include <cmath>

#include "kernels/convert.h"
#include "kernels/elementwise.h"
#include "kernels/indexing.h"
#include "kernels/tensor_manipulation.h"

namespace tensorblame::tflite {
namespace {

constexpr int kMantissaBits = 31;
constexpr int kShortMantissaBits = 15;
constexpr int kXnnpackFractionBits = 8;
constexpr double kInputShiftFactor = 128;  // scales a difference of 8-bit levels to the range of int16

double round_to_fraction_bits(double value, int bit_count) {
  return std::ldexp(std::rint(std::ldexp(value, bit_count)), -bit_count);
}

// Returns the exponent for a mantissa in [0.5, 1).
int get_exponent(double multiplier) { return std::isnormal(multiplier) ? std::ilogb(multiplier) + 1 : 0; }

// Returns the mantissa of `multiplier` as a signed integer with `bit_count` fractional bits represents it.
double round_mantissa(double multiplier, int bit_count) {
  const double one = std::ldexp(1.0, bit_count);
  return std::min(std::round(std::ldexp(multiplier, bit_count - get_exponent(multiplier))), one - 1) / one;
}

double round_multiplier(double multiplier, int bit_count) {
  return std::ldexp(round_mantissa(multiplier, bit_count), get_exponent(multiplier));
}

// Returns the factor of the right shift that follows the product with the mantissa of `multiplier`.
double get_shift_factor(double multiplier) { return std::ldexp(1.0, std::min(get_exponent(multiplier), 0)); }

template <class Function>
Tensor map_multipliers(const Tensor& multipliers, Function function) {
  std::vector<double> values = to_floats(multipliers);
  std::ranges::transform(values, values.begin(), function);
  return Tensor::from_floats(values, multipliers.shape());
}

Tensor round_after_shift(const KernelOperands& operands, const Tensor& x) {
  if (operands.is_vectorised) return round_half_up(x);
  return apply(UnaryOp::sign, x) * round_half_up(apply(UnaryOp::abs, x));
}

// Rounds `steps` to a multiple of `shift_factors`, and then to an integer.
Tensor round_twice(const KernelOperands& operands, const Tensor& steps, const Tensor& shift_factors) {
  if (operands.variant == KernelVariant::other) return round_half_up(steps);
  return round_after_shift(operands, round_half_up(steps / shift_factors) * shift_factors);
}

// `steps` is the exact product of an integer and `multiplier`.
Tensor round_product(const KernelOperands& operands, const Tensor& steps, double multiplier) {
  return round_twice(operands, steps + operands.tie_offset, Tensor::scalar(get_shift_factor(multiplier)));
}

bool has_per_tensor_inputs(const KernelOperands& operands, size_t count) {
  return operands.inputs.size() >= count &&
         std::ranges::all_of(operands.inputs.first(count),
                             [](const Quantisation& input) { return input && input.scale.rank() == 0; });
}

bool has_8_bit_input(const KernelOperands& operands) {
  return get_dtype_info(operands.context.input(0).type()).bits == 8;
}

double get_input_scale(const KernelOperands& operands, size_t index) { return to_float(operands.inputs[index].scale); }

double get_scale_ratio(const KernelOperands& operands) { return get_input_scale(operands, 0) / operands.output_scale; }

// Returns the levels of input `index` minus its zero point.
Tensor get_input_steps(const KernelOperands& operands, int index) {
  return as_floats(operands.context.input(index)).with_type(DType::f64) - operands.inputs[index].zero_point;
}

Tensor select_by_input_sign(const KernelOperands& operands, const Tensor& if_negative, const Tensor& otherwise) {
  return where(apply(BinaryOp::less, get_input_steps(operands, 0), Tensor::scalar(0)), if_negative, otherwise);
}

Tensor apply_xnnpack_multiplier(const KernelOperands& operands, float multiplier) {
  return get_input_steps(operands, 0) * round_to_fraction_bits(multiplier, kXnnpackFractionBits);
}

// Returns hard_sigmoid(x) with 15 fractional bits. `multiplier` maps `shifted_input` to x / 3 in that format.
Tensor compute_fixed_point_gate(const KernelOperands& operands, const Tensor& shifted_input, double multiplier) {
  const auto shift_left = [](const Tensor& x, int bit_count) {
    return clamp(x, INT16_MIN, INT16_MAX, std::ldexp(1.0, bit_count));
  };
  // The last bit of a left shift follows the product, so that a saturated value stays saturated.
  const int exponent = get_exponent(multiplier);
  const Tensor product = round_half_up(shift_left(shifted_input, std::max(exponent - 1, 0)) *
                                       round_mantissa(multiplier, kShortMantissaBits));
  const Tensor third =
      exponent > 0 ? shift_left(product, 1) : round_after_shift(operands, product * get_shift_factor(multiplier));
  return apply(UnaryOp::floor, (third - INT16_MIN) / 2);
}

// Returns the input coordinate of each output index along an axis.
std::vector<double> compute_resize_coordinates(const KernelOperands& operands, int axis) {
  constexpr int64_t kBuiltInUnitCount = 1 << 10;
  constexpr int kXnnpackCoordinateBits = 11;
  const int64_t input_size = operands.context.input(0).size(axis);
  const int64_t output_size = operands.steps.size(axis);
  const int64_t excluded_count = operands.context.get_bool_attribute("align_corners") && output_size > 1 ? 1 : 0;
  const bool has_half_pixel_centres = operands.context.get_bool_attribute("half_pixel_centers");
  const int64_t input_extent = input_size - excluded_count;
  const int64_t output_extent = output_size - excluded_count;
  const int64_t integer_ratio = (kBuiltInUnitCount * input_extent + output_extent / 2) / output_extent;
  const int64_t integer_offset = has_half_pixel_centres ? integer_ratio / 2 - kBuiltInUnitCount / 2 : 0;
  const float float_ratio = static_cast<float>(input_extent) / static_cast<float>(output_extent);
  const float float_offset = has_half_pixel_centres ? 0.5F * float_ratio - 0.5F : 0;
  std::vector<double> coordinates(output_size);
  for (int64_t index = 0; index < output_size; ++index) {
    const double coordinate =
        operands.variant == KernelVariant::other
            ? round_to_fraction_bits(static_cast<float>(index) * float_ratio + float_offset, kXnnpackCoordinateBits)
            : static_cast<double>(index * integer_ratio + integer_offset) / kBuiltInUnitCount;
    coordinates[index] = std::clamp(coordinate, 0.0, static_cast<double>(input_size - 1));
  }
  return coordinates;
}

Tensor interpolate_at_coordinates(const Tensor& x, int axis, std::span<const double> coordinate_values) {
  const Tensor coordinates = Tensor::from_floats(coordinate_values, {std::ssize(coordinate_values)});
  const auto gather_neighbours = [&](UnaryOp rounding) {
    return gather(x, as_ints(apply(rounding, coordinates)).with_type(DType::i64), axis);
  };
  const Tensor lower = gather_neighbours(UnaryOp::floor);
  const Tensor weights = align_to_axis(coordinates - apply(UnaryOp::floor, coordinates), axis, x.rank());
  return lower + (gather_neighbours(UnaryOp::ceil) - lower) * weights;
}

}  // namespace

Tensor simulate_rescaling(const KernelOperands& operands) {
  if (!has_per_tensor_inputs(operands, 1)) return {};
  return round_product(operands, operands.steps, get_scale_ratio(operands));
}

Tensor simulate_product_rescaling(const KernelOperands& operands) {
  if (!has_per_tensor_inputs(operands, 1) || operands.inputs.size() < 2 || !operands.inputs[1]) return {};
  const Tensor& steps = operands.steps;
  const Tensor& weight_scale = operands.inputs[1].scale;
  const Shape channel_shape = remove_unit_axes(weight_scale.shape());
  if (!channel_shape.empty() && (steps.rank() == 0 || channel_shape != Shape{steps.size(-1)})) return {};
  const Tensor multipliers = reshape(weight_scale, channel_shape).with_type(DType::f64) * get_scale_ratio(operands);
  if (operands.variant != KernelVariant::other || has_8_bit_input(operands))
    return round_twice(operands, steps + operands.tie_offset, map_multipliers(multipliers, get_shift_factor));
  return steps * map_multipliers(multipliers, [](double multiplier) {
           return multiplier == 0 ? 1 : round_multiplier(multiplier, kShortMantissaBits) / multiplier;
         });
}

Tensor simulate_requantisation(const KernelOperands& operands) {
  if (operands.variant != KernelVariant::other) return simulate_rescaling(operands);
  if (!has_per_tensor_inputs(operands, 1) || !has_8_bit_input(operands) ||
      operands.context.input(0).type() != operands.output_type)
    return {};
  return apply_xnnpack_multiplier(operands, static_cast<float>(get_scale_ratio(operands)));
}

Tensor simulate_leaky_relu(const KernelOperands& operands) {
  if (!has_per_tensor_inputs(operands, 1)) return {};
  const auto alpha = operands.context.get_attribute<double>("alpha");
  const double ratio = get_scale_ratio(operands);
  if (operands.variant == KernelVariant::other && has_8_bit_input(operands)) {
    const auto float_ratio = static_cast<float>(ratio);
    return select_by_input_sign(operands, apply_xnnpack_multiplier(operands, float_ratio * static_cast<float>(alpha)),
                                apply_xnnpack_multiplier(operands, float_ratio));
  }
  // The kernel applies the sign of `alpha` after it rounds.
  const double sign = std::copysign(1.0, alpha);
  const Tensor scaled_input = round_twice(operands, (operands.steps + operands.tie_offset) * sign,
                                          Tensor::scalar(get_shift_factor(ratio * alpha)));
  return select_by_input_sign(operands, scaled_input * sign, round_product(operands, operands.steps, ratio));
}

Tensor simulate_prelu(const KernelOperands& operands) {
  if (!has_per_tensor_inputs(operands, 2)) return {};
  const double ratio = get_scale_ratio(operands);
  return select_by_input_sign(operands, round_product(operands, operands.steps, ratio * get_input_scale(operands, 1)),
                              round_product(operands, operands.steps, ratio));
}

Tensor simulate_hard_swish(const KernelOperands& operands) {
  if (!has_per_tensor_inputs(operands, 1) || !has_8_bit_input(operands) || operands.variant == KernelVariant::other)
    return {};
  constexpr double kFixedPointOne = 1 << kShortMantissaBits;
  const Tensor shifted_input = get_input_steps(operands, 0) * kInputShiftFactor;
  const double shifted_scale = get_input_scale(operands, 0) / kInputShiftFactor;
  const Tensor gate =
      compute_fixed_point_gate(operands, shifted_input, static_cast<float>(shifted_scale * kFixedPointOne / 3));
  const auto multiplier = static_cast<float>(shifted_scale / operands.output_scale);
  const Tensor scaled_input = round_half_up(shifted_input * round_mantissa(multiplier, kShortMantissaBits));
  const Tensor product =
      apply(operands.is_vectorised ? UnaryOp::floor : UnaryOp::truncate, gate * scaled_input / kFixedPointOne);
  return round_after_shift(operands, product * std::ldexp(1.0, get_exponent(multiplier)));
}

Tensor simulate_squared_difference(const KernelOperands& operands) {
  if (!has_per_tensor_inputs(operands, 2) || operands.variant == KernelVariant::optimised) return {};
  const double common_scale = 2 * std::max(get_input_scale(operands, 0), get_input_scale(operands, 1));
  const auto rescale_input = [&](int index) {
    const double multiplier = round_multiplier(get_input_scale(operands, index) / common_scale, kMantissaBits);
    return round_twice(operands, get_input_steps(operands, index) * (kInputShiftFactor * multiplier),
                       Tensor::scalar(get_shift_factor(multiplier)));
  };
  const Tensor difference = rescale_input(0) - rescale_input(1);
  const double multiplier = std::pow(common_scale / kInputShiftFactor, 2) / operands.output_scale;
  return round_product(operands, difference * difference * multiplier, multiplier);
}

Tensor simulate_mean(const KernelOperands& operands) {
  if (!has_per_tensor_inputs(operands, 1)) return {};
  const double term_count =
      static_cast<double>(operands.context.input(0).count()) / static_cast<double>(operands.steps.count());
  const double ratio = get_scale_ratio(operands);
  // The reference kernel divides the mantissa by `term_count`, and the exponent by the power of two below it.
  if (operands.variant == KernelVariant::reference)
    return round_product(operands, operands.steps, std::ldexp(ratio, -std::ilogb(term_count)));
  const double zero_point = to_float(operands.inputs[0].zero_point);
  const float rounded_offset = std::round(static_cast<float>(zero_point * get_input_scale(operands, 0)) /
                                          static_cast<float>(operands.output_scale));
  const float multiplier =
      static_cast<float>(get_input_scale(operands, 0)) / static_cast<float>(term_count * operands.output_scale);
  const Tensor level_sums = round_half_up((operands.steps / ratio + zero_point) * term_count);
  return round_product(operands, level_sums * multiplier, multiplier) - rounded_offset;
}

Tensor simulate_bilinear_resize(const KernelOperands& operands) {
  if (!has_per_tensor_inputs(operands, 1) || operands.variant == KernelVariant::optimised) return {};
  Tensor steps = get_input_steps(operands, 0);
  for (const int axis : {1, 2})
    steps = interpolate_at_coordinates(steps, axis, compute_resize_coordinates(operands, axis));
  return steps;
}

}  // namespace tensorblame::tflite
