#include "kernels/simd/quantisation.h"

#include <cmath>

#include "kernels/simd/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/simd/quantisation.cpp"
#include <hwy/foreach_target.h>

#include "kernels/simd/load-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tensorblame::simd::HWY_NAMESPACE {
namespace {

RoundingStatistics measure_quantisation_loss(const QuantisedBlock& block, DType type) {
  const DTypeInfo& format = get_dtype_info(type);
  const double max_level_spacing = get_level_spacing(format.highest, type);
  const Doubles lowest = splat(format.lowest - max_level_spacing);
  const Doubles highest = splat(format.highest + max_level_spacing);
  const Doubles min_normal = splat(is_float(type) ? std::ldexp(1.0, format.min_exponent) : 0);
  RoundingStatistics loss;
  Doubles max_magnitude = splat(0);
  Doubles value_square_sum = splat(0);
  Doubles error_square_sum = splat(0);
  for_each_vector(block.count, [&](auto chunk) HWY_ATTR {
    const Doubles value = chunk.load(block.values, kNan);
    const Doubles level = chunk.load(block.levels);
    const Doubles zero_point = chunk.load(block.zero_points);
    const Doubles unrounded_level = chunk.load(block.quotients) + zero_point;
    const Mask is_finite_value = is_finite(value);
    const Mask is_overflow =
        hn::And(is_finite_value, hn::Or(hn::Gt(unrounded_level, highest), hn::Lt(unrounded_level, lowest)));
    const Mask is_included = hn::AndNot(is_overflow, hn::And(is_finite_value, is_finite(level)));
    const Doubles magnitude = hn::Abs(unrounded_level);
    loss.overflow_count += count_true(is_overflow);
    loss.underflow_count +=
        count_true(hn::And(is_included, hn::And(hn::Lt(magnitude, min_normal), hn::Gt(magnitude, splat(0)))));
    const Doubles included_value = hn::IfThenElseZero(is_included, value);
    const Doubles error = hn::IfThenElseZero(is_included, (level - zero_point) * chunk.load(block.scales) - value);
    max_magnitude = hn::Max(max_magnitude, hn::IfThenElseZero(is_finite_value, hn::Abs(value)));
    value_square_sum = hn::MulAdd(included_value, included_value, value_square_sum);
    error_square_sum = hn::MulAdd(error, error, error_square_sum);
  });
  loss.max_abs_value = reduce_max_lanes(max_magnitude);
  loss.value_square_sum = sum_lanes(value_square_sum);
  loss.error_square_sum = sum_lanes(error_square_sum);
  return loss;
}

void dequantise_row(const BlockQuantisedRow& row, double* out) {
  for (int64_t index = 0, block = 0; index < row.count; ++block) {
    const int64_t end = std::min(index + row.block_size, row.count);
    const double zero_point = row.zero_points[block];
    const double scale = row.scales[block];
#if !TENSORBLAME_EMULATED
    for (; index + kLanes <= end; index += kLanes) {
      const Doubles level = load_as<double, uint8_t>(reinterpret_cast<const std::byte*>(row.levels), index);
      FullVector{index}.store((level - splat(zero_point)) * splat(scale), out);
    }
#endif
    for (; index < end; ++index) out[index] = (row.levels[index] - zero_point) * scale;
  }
}

}  // namespace
}  // namespace tensorblame::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tensorblame::simd {

HWY_EXPORT(measure_quantisation_loss);
HWY_EXPORT(dequantise_row);

RoundingStatistics measure_quantisation_loss(const QuantisedBlock& block, DType type) {
  return HWY_DYNAMIC_DISPATCH(measure_quantisation_loss)(block, type);
}
void dequantise_row(const BlockQuantisedRow& row, double* out) { HWY_DYNAMIC_DISPATCH(dequantise_row)(row, out); }

}  // namespace tensorblame::simd
#endif
