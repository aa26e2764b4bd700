#include "kernels/simd/round.h"

#include <bit>

#include "kernels/simd/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/simd/round.cpp"
#include <hwy/foreach_target.h>

#include "kernels/simd/lanes-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tensorblame::simd::HWY_NAMESPACE {
namespace {

double make_power_of_two(int exponent) { return std::bit_cast<double>(static_cast<uint64_t>(1023 + exponent) << 52); }

// Both rounders take magnitudes. `to_precision` drops low significand bits, and a carry propagates into the exponent.
// `to_integer` handles the subnormal range, where the step is fixed.
class NearestRounder {
 public:
  explicit NearestRounder(int dropped_bits)
      : dropped_bits_(dropped_bits), dropped_mask_((uint64_t{1} << dropped_bits) - 1) {}

  HWY_INLINE Doubles to_precision(Doubles magnitude) const {
    const Uint64Vector bits = to_bits(magnitude);
    const Uint64Vector parity_bit = hn::And(hn::ShiftRightSame(bits, dropped_bits_), splat_uint64(dropped_mask_ & 1));
    return from_bits(hn::AndNot(splat_uint64(dropped_mask_), bits + splat_uint64(dropped_mask_ / 2) + parity_bit));
  }
  static HWY_INLINE Doubles to_integer(Doubles steps, Doubles /*magnitude*/) {
    return steps + splat(0x1p52) - splat(0x1p52);
  }

 private:
  int dropped_bits_;
  uint64_t dropped_mask_;
};

class StochasticRounder {
 public:
  StochasticRounder(int dropped_bits, uint64_t seed)
      : dropped_bits_(dropped_bits),
        dropped_mask_((uint64_t{1} << dropped_bits) - 1),
        key_(seed * 0x9E3779B97F4A7C15) {}

  HWY_INLINE Doubles to_precision(Doubles magnitude) const {
    const Uint64Vector random_bits =
        hn::ShiftRightSame(hn::ShiftLeft<31>(hash_magnitude(magnitude)), 63 - dropped_bits_);
    return from_bits(hn::AndNot(splat_uint64(dropped_mask_), to_bits(magnitude) + random_bits));
  }
  HWY_INLINE Doubles to_integer(Doubles steps, Doubles magnitude) const {
    const Doubles uniform =
        from_bits(hn::Or(hn::ShiftLeft<20>(hash_magnitude(magnitude)), to_bits(splat(1)))) - splat(1);
    const Doubles nearest_integer = NearestRounder::to_integer(steps, magnitude);
    const Doubles lower = nearest_integer - hn::IfThenElseZero(hn::Gt(nearest_integer, steps), splat(1));
    return lower + hn::IfThenElseZero(hn::Lt(uniform, steps - lower), splat(1));
  }

 private:
  // Returns a 32-bit hash of `magnitude` and the key. The multipliers are MurmurHash3's; every target can multiply
  // 32-bit lanes.
  HWY_INLINE Uint64Vector hash_magnitude(Doubles magnitude) const {
    const hn::Rebind<uint32_t, decltype(kWordTag)> tag;
    const Uint64Vector keyed_bits = to_bits(magnitude) + splat_uint64(key_);
    auto hash = hn::TruncateTo(tag, keyed_bits) * hn::Set(tag, 0xCC9E2D51);
    hash = hn::Xor(hash, hn::ShiftRight<15>(hash)) + hn::TruncateTo(tag, hn::ShiftRight<32>(keyed_bits));
    hash = hash * hn::Set(tag, 0x85EBCA6B);
    hash = hn::Xor(hash, hn::ShiftRight<15>(hash)) * hn::Set(tag, 0xC2B2AE35);
    return hn::PromoteTo(kWordTag, hash);
  }

  int dropped_bits_;
  uint64_t dropped_mask_;
  uint64_t key_;
};

double get_overflow_value(DType type, bool saturate) {
  if (saturate || type == DType::f4e2m1) return get_dtype_info(type).highest;  // float4 has neither infinity nor NaN
  return get_dtype_info(type).has_infinity ? kInfinity : kNan;
}

template <class Rounder>
RoundingStatistics round_with_rounder(const Rounder rounder, const double* values, int64_t count, DType type,
                                      RoundingOptions rounding, double* out) {
  const DTypeInfo& format = get_dtype_info(type);
  const Doubles max_finite_value = splat(format.highest);
  const Doubles lowest_normal = splat(make_power_of_two(format.min_exponent));
  const Doubles overflow = splat(get_overflow_value(type, rounding.saturate));
  const bool has_fixed_step = rounding.limit_range && type != DType::f64;
  const double step = has_fixed_step ? make_power_of_two(format.min_exponent - format.precision + 1) : 1;
  // Adding +0 converts -0 to +0, for the formats without a negative zero; adding -0 preserves every value.
  const Doubles zero = splat(type == DType::f8e4m3fnuz || type == DType::f8e5m2fnuz ? 0.0 : -0.0);

  const NearestRounder nearest_rounder(53 - format.precision);

  RoundingStatistics statistics;
  Doubles max_magnitude = splat(0);
  Doubles value_square_sum = splat(0);
  Doubles error_square_sum = splat(0);
  for_each_vector(count, [&](auto chunk) HWY_ATTR {
    const Doubles value = chunk.load(values);
    Doubles magnitude = hn::Abs(value);
    Doubles rounded_value = rounder.to_precision(magnitude);
    const Mask is_subnormal = hn::And(hn::Lt(magnitude, lowest_normal), hn::Gt(magnitude, splat(0)));
    Doubles error = rounded_value - magnitude;
    if (HWY_UNLIKELY(!all_true(hn::AndNot(is_subnormal, hn::Le(magnitude, max_finite_value))))) {
      const Mask is_finite_lane = is_finite(magnitude);
      rounded_value = hn::IfThenElse(is_finite_lane, rounded_value, magnitude);
      // Overflow is determined by round-to-nearest, so that it does not depend on the seed.
      const Mask is_overflow =
          hn::Gt(hn::IfThenElse(is_finite_lane, nearest_rounder.to_precision(magnitude), magnitude), max_finite_value);
      rounded_value = hn::IfThenElse(hn::AndNot(is_overflow, hn::Gt(rounded_value, max_finite_value)), max_finite_value,
                                     rounded_value);
      statistics.overflow_count += count_true(hn::And(is_finite_lane, is_overflow));
      statistics.underflow_count += count_true(is_subnormal);
      max_magnitude = hn::Max(max_magnitude, hn::IfThenElseZero(is_finite_lane, magnitude));
      if (has_fixed_step) {
        rounded_value = hn::IfThenElse(
            is_subnormal, rounder.to_integer(magnitude * splat(1 / step), magnitude) * splat(step), rounded_value);
      }
      const Mask is_included = hn::AndNot(is_overflow, is_finite_lane);
      error = hn::IfThenElseZero(is_included, rounded_value - magnitude);
      magnitude = hn::IfThenElseZero(is_included, magnitude);
      if (rounding.limit_range) rounded_value = hn::IfThenElse(is_overflow, overflow, rounded_value);
    }
    chunk.store(hn::CopySignToAbs(rounded_value, value) + zero, out);
    max_magnitude = hn::Max(max_magnitude, magnitude);
    value_square_sum = hn::MulAdd(magnitude, magnitude, value_square_sum);
    error_square_sum = hn::MulAdd(error, error, error_square_sum);
  });
  statistics.max_abs_value = reduce_max_lanes(max_magnitude);
  statistics.value_square_sum = sum_lanes(value_square_sum);
  statistics.error_square_sum = sum_lanes(error_square_sum);
  return statistics;
}

RoundingStatistics round_block(const double* values, int64_t count, DType type, const RoundingOptions& rounding,
                               double* out) {
  const int dropped_bits = 53 - get_dtype_info(type).precision;
  if (rounding.seed == 0) return round_with_rounder(NearestRounder(dropped_bits), values, count, type, rounding, out);
  return round_with_rounder(StochasticRounder(dropped_bits, rounding.seed), values, count, type, rounding, out);
}

void wrap_block(const int64_t* values, int64_t count, DType type, int64_t* out) {
  const Uint64Vector value_mask = splat_uint64((uint64_t{1} << get_dtype_info(type).bits) - 1);
  const Uint64Vector min_value = splat_uint64(static_cast<int64_t>(get_dtype_info(type).lowest));
  for_each_vector(count, [&](auto chunk) HWY_ATTR {
    const Uint64Vector value = hn::BitCast(kWordTag, chunk.load(values));
    const Uint64Vector wrapped_value = type == DType::boolean
                                           ? hn::IfThenZeroElse(hn::Eq(value, splat_uint64(0)), splat_uint64(1))
                                           : hn::And(value - min_value, value_mask) + min_value;
    chunk.store(hn::BitCast(hn::ScalableTag<int64_t>(), wrapped_value), out);
  });
}

}  // namespace
}  // namespace tensorblame::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tensorblame::simd {

HWY_EXPORT(round_block);
HWY_EXPORT(wrap_block);

RoundingStatistics round_block(const double* values, int64_t count, DType type, const RoundingOptions& rounding,
                               double* out) {
  return HWY_DYNAMIC_DISPATCH(round_block)(values, count, type, rounding, out);
}
void wrap_block(const int64_t* values, int64_t count, DType type, int64_t* out) {
  HWY_DYNAMIC_DISPATCH(wrap_block)(values, count, type, out);
}

}  // namespace tensorblame::simd
#endif
