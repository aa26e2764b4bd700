#include "kernels/simd/comparison.h"

#include <cmath>
#include <utility>

#include "kernels/simd/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/simd/comparison.cpp"
#include <hwy/foreach_target.h>

#include "kernels/simd/lanes-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tensorblame::simd::HWY_NAMESPACE {
namespace {

HWY_INLINE Mask is_equal_or_both_nan(Doubles a, Doubles b) {
  return hn::Or(hn::Eq(a, b), hn::And(hn::IsNaN(a), hn::IsNaN(b)));
}

// Converts differences to ULPs of a float format.
class UlpConverter {
 public:
  explicit UlpConverter(DType format)
      : lowest_normal_(std::ldexp(1.0, get_dtype_info(format).min_exponent)),
        factor_(std::ldexp(1.0, get_dtype_info(format).precision - 2)) {}

  HWY_INLINE Doubles to_ulps(Doubles difference, Doubles magnitude) const {
    const Uint64Vector exponent =
        hn::And(to_bits(hn::Max(magnitude, splat(lowest_normal_))), splat_uint64(kExponentBits));
    return difference * from_bits(splat_uint64(kExponentBits) - exponent) *
           splat(factor_);  // the second factor is 2^(1 - e)
  }

 private:
  double lowest_normal_;
  double factor_;
};

SubtractionResult subtract(const double* expected, const double* actual, int64_t count, double* difference) {
  int64_t unequal_count = 0;
  Mask finite = is_finite(splat(0));
  for_each_vector(count, [&](auto chunk) HWY_ATTR {
    const Doubles e = chunk.load(expected);
    const Doubles a = chunk.load(actual);
    unequal_count += kLanes - count_true(hn::RebindMask(kDoubleTag, hn::Eq(to_bits(e), to_bits(a))));
    finite = hn::And(finite, is_finite(a - e));
    chunk.store(a - e, difference);
  });
  return {count - unequal_count, all_true(finite)};
}

ErrorMetrics compute_error_metrics(const double* expected, const double* difference, int64_t count,
                                   const Tolerance& tolerance, DType format, double* absolute, double* relative) {
  const UlpConverter ulp_converter(format);
  const Doubles atol = splat(tolerance.atol);
  const Doubles rtol = splat(tolerance.rtol);
  int64_t mismatch_count = 0;
  Doubles sum = splat(0);
  Doubles max_abs = splat(0);
  Doubles max_rel = splat(0);
  Doubles max_mixed = splat(0);
  Doubles max_ulps = splat(0);
  for_each_vector(count, [&](auto chunk) HWY_ATTR {
    const Doubles magnitude = hn::Abs(chunk.load(expected));
    const Doubles abs_error = hn::Abs(chunk.load(difference));
    const Doubles ratio = abs_error / (magnitude + splat(1e-7));
    chunk.store(abs_error, absolute);
    chunk.store(ratio, relative);
    mismatch_count += count_true(hn::Gt(abs_error, atol + rtol * magnitude));
    sum = sum + abs_error;
    max_abs = hn::Max(max_abs, abs_error);
    max_rel = hn::Max(max_rel, ratio);
    max_mixed = hn::Max(max_mixed, abs_error / (magnitude + splat(1)));
    max_ulps = hn::Max(max_ulps, ulp_converter.to_ulps(abs_error, magnitude));
  });
  return {count - std::min(mismatch_count, count),
          sum_lanes(sum),
          reduce_max_lanes(max_abs),
          reduce_max_lanes(max_rel),
          reduce_max_lanes(max_mixed),
          reduce_max_lanes(max_ulps)};
}

void add_to_histogram(const double* values, int64_t count, Histogram& histogram) {
  std::array<double, kHistogramEdges.size()> edges = kHistogramEdges;
  edges.back() = std::nextafter(edges.back(), kInfinity);  // the last bin is closed
  // Counts three bins per pass, because the higher bins are usually empty.
  int64_t remaining_count = count;
  for (size_t bin = 0; bin < histogram.counts.size() && remaining_count > 0; bin += 3) {
    std::array<int64_t, 3> counts_above_edge{};
    for_each_vector(count, [&](auto chunk) HWY_ATTR {
#pragma GCC unroll 3
      for (size_t i = 0; i < 3; ++i)
        counts_above_edge[i] += count_true(hn::Ge(chunk.load(values), splat(edges[bin + i + 1])));
    });
    for (size_t i = 0; i < 3; ++i)
      histogram.counts[bin + i] += std::exchange(remaining_count, counts_above_edge[i]) - counts_above_edge[i];
  }
  histogram.beyond += remaining_count;
}

ShiftedSums compute_shifted_sums(const std::array<const double*, 3>& arrays, int64_t count, double scale) {
  std::array<Doubles, 3> linear = {splat(0), splat(0), splat(0)};
  std::array<Doubles, 3> squares = linear;
  Doubles products = splat(0);
  Doubles max_magnitude = splat(0);
  for_each_vector(count, [&](auto chunk) HWY_ATTR {
    std::array<Doubles, 3> shifted;
#pragma GCC unroll 3
    for (size_t i = 0; i < 3; ++i) {
      const Doubles value = chunk.load(arrays[i], arrays[i][0]);
      shifted[i] = hn::MulSub(value, splat(scale), splat(arrays[i][0] * scale));
      linear[i] = linear[i] + shifted[i];
      squares[i] = hn::MulAdd(shifted[i], shifted[i], squares[i]);
    }
    products = hn::MulAdd(shifted[0], shifted[1], products);
    max_magnitude = hn::Max(max_magnitude, hn::Max(hn::Abs(chunk.load(arrays[0])), hn::Abs(chunk.load(arrays[1]))));
  });
  return {{sum_lanes(linear[0]), sum_lanes(linear[1]), sum_lanes(linear[2])},
          {sum_lanes(squares[0]), sum_lanes(squares[1]), sum_lanes(squares[2])},
          sum_lanes(products),
          reduce_max_lanes(max_magnitude)};
}

bool has_equal_values(const double* a, const double* b, int64_t count) {
  bool result = true;
  for_each_vector(count,
                  [&](auto chunk) HWY_ATTR { result &= all_true(is_equal_or_both_nan(chunk.load(a), chunk.load(b))); });
  return result;
}

ScaledErrors compute_scaled_errors(const double* expected, const double* actual, int64_t count,
                                   double typical_magnitude) {
  Doubles squares = splat(0);
  Doubles max_magnitude = splat(0);
  for_each_vector(count, [&](auto chunk) HWY_ATTR {
    const Doubles e = chunk.load(expected);
    const Doubles a = chunk.load(actual);
    const Doubles ratio = hn::Abs(a - e) / (hn::Max(hn::Abs(a), hn::Abs(e)) + splat(typical_magnitude));
    // The difference of two finite values can overflow.
    const Doubles score = hn::IfThenElse(hn::IsNaN(ratio), splat(1), hn::Min(ratio, splat(2)));
    const Doubles error = hn::IfThenZeroElse(is_equal_or_both_nan(a, e), score);
    squares = hn::MulAdd(error, error, squares);
    max_magnitude = hn::Max(max_magnitude, error);
  });
  return {sum_lanes(squares), reduce_max_lanes(max_magnitude)};
}

EncodingStatistics check_encoding(const double* original_values, const double* encoded_values, int64_t count,
                                  DType format) {
  const UlpConverter ulp_converter(format);
  const Doubles highest = splat(get_dtype_info(format).highest);
  EncodingStatistics result;
  Doubles value_square_sum = splat(0);
  Doubles error_square_sum = splat(0);
  for_each_vector(count, [&](auto chunk) HWY_ATTR {
    Doubles value = chunk.load(original_values);
    const Doubles encoded_value = chunk.load(encoded_values);
    Doubles error = hn::Abs(encoded_value - value);
    const Mask is_within_ulp = hn::Le(ulp_converter.to_ulps(error, hn::Abs(value)), splat(1));
    if (HWY_UNLIKELY(!all_true(hn::And(is_within_ulp, hn::Le(hn::Abs(value), highest))))) {
      const Mask is_at_limit = hn::Or(hn::Eq(encoded_value, hn::CopySign(highest, value)),
                                      hn::Eq(encoded_value, hn::CopySign(splat(kInfinity), value)));
      const Mask is_saturated =
          hn::AndNot(is_equal_or_both_nan(value, encoded_value), hn::And(hn::Gt(hn::Abs(value), highest), is_at_limit));
      result.saturated_count += count_true(is_saturated);
      result.inaccurate_count +=
          kLanes - count_true(hn::Or(hn::Or(is_within_ulp, is_saturated), is_equal_or_both_nan(value, encoded_value)));
      const Mask is_included = hn::AndNot(is_saturated, is_finite(error));
      value = hn::IfThenElseZero(is_included, value);
      error = hn::IfThenElseZero(is_included, error);
    }
    value_square_sum = hn::MulAdd(value, value, value_square_sum);
    error_square_sum = hn::MulAdd(error, error, error_square_sum);
  });
  result.value_square_sum = sum_lanes(value_square_sum);
  result.error_square_sum = sum_lanes(error_square_sum);
  return result;
}

void add_bounded_sums(const double* expected, const double* actual, int64_t count, double magnitude_limit,
                      double origin, BoundedSums& sums) {
  Doubles max_magnitude = splat(0);
  Doubles value_squares = splat(0);
  Doubles shifted_sum = splat(0);
  Doubles shifted_squares = splat(0);
  Doubles error_sum = splat(0);
  Doubles error_squares = splat(0);
  Uint64Vector exponent_set = splat_uint64(0);
  int64_t included_count = 0;
  int64_t nonzero_count = 0;
  for_each_vector(count, [&](auto chunk) HWY_ATTR {
    const Doubles value = chunk.load(expected, kNan);
    const Mask is_included = hn::Lt(hn::Abs(value), splat(magnitude_limit));
    const Doubles magnitude = hn::IfThenElseZero(is_included, hn::Abs(value));
    const Doubles shifted_value = hn::IfThenElseZero(is_included, value - splat(origin));
    const Doubles error = hn::IfThenElseZero(is_included, chunk.load(actual) - value);
    included_count += count_true(is_included);
    nonzero_count += count_true(hn::Gt(magnitude, splat(0)));
    max_magnitude = hn::Max(max_magnitude, magnitude);
    value_squares = hn::MulAdd(magnitude, magnitude, value_squares);
    shifted_sum = shifted_sum + shifted_value;
    shifted_squares = hn::MulAdd(shifted_value, shifted_value, shifted_squares);
    error_sum = error_sum + error;
    error_squares = hn::MulAdd(error, error, error_squares);
    const Uint64Vector exponent =
        hn::ShiftRight<52>(to_bits(hn::Min(hn::Max(magnitude, splat(1)), splat(0x1p63))) - to_bits(splat(1)));
    exponent_set =
        hn::Or(exponent_set, hn::IfThenElseZero(hn::RebindMask(kWordTag, is_included), splat_uint64(1) << exponent));
  });
  sums.count += included_count;
  sums.nonzero_count += nonzero_count;
  sums.max_magnitude = std::max(sums.max_magnitude, reduce_max_lanes(max_magnitude));
  sums.value_squares += sum_lanes(value_squares);
  sums.shifted_sum += sum_lanes(shifted_sum);
  sums.shifted_squares += sum_lanes(shifted_squares);
  sums.error_sum += sum_lanes(error_sum);
  sums.error_squares += sum_lanes(error_squares);
  std::array<uint64_t, kLanes> lanes;
  FullVector{0}.store(exponent_set, lanes.data());
  for (const uint64_t lane : lanes) sums.exponent_set |= lane;
}

}  // namespace
}  // namespace tensorblame::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tensorblame::simd {

HWY_EXPORT(subtract);
HWY_EXPORT(compute_error_metrics);
HWY_EXPORT(add_to_histogram);
HWY_EXPORT(compute_shifted_sums);
HWY_EXPORT(has_equal_values);
HWY_EXPORT(compute_scaled_errors);
HWY_EXPORT(check_encoding);
HWY_EXPORT(add_bounded_sums);

SubtractionResult subtract(const double* expected, const double* actual, int64_t count, double* difference) {
  return HWY_DYNAMIC_DISPATCH(subtract)(expected, actual, count, difference);
}
ErrorMetrics compute_error_metrics(const double* expected, const double* difference, int64_t count,
                                   const Tolerance& tolerance, DType format, double* absolute, double* relative) {
  return HWY_DYNAMIC_DISPATCH(compute_error_metrics)(expected, difference, count, tolerance, format, absolute,
                                                     relative);
}
void add_to_histogram(const double* values, int64_t count, Histogram& histogram) {
  HWY_DYNAMIC_DISPATCH(add_to_histogram)(values, count, histogram);
}
ShiftedSums compute_shifted_sums(const std::array<const double*, 3>& arrays, int64_t count, double scale) {
  return HWY_DYNAMIC_DISPATCH(compute_shifted_sums)(arrays, count, scale);
}
bool has_equal_values(const double* a, const double* b, int64_t count) {
  return HWY_DYNAMIC_DISPATCH(has_equal_values)(a, b, count);
}
ScaledErrors compute_scaled_errors(const double* expected, const double* actual, int64_t count,
                                   double typical_magnitude) {
  return HWY_DYNAMIC_DISPATCH(compute_scaled_errors)(expected, actual, count, typical_magnitude);
}
EncodingStatistics check_encoding(const double* original_values, const double* encoded_values, int64_t count,
                                  DType format) {
  return HWY_DYNAMIC_DISPATCH(check_encoding)(original_values, encoded_values, count, format);
}
void add_bounded_sums(const double* expected, const double* actual, int64_t count, double magnitude_limit,
                      double origin, BoundedSums& sums) {
  HWY_DYNAMIC_DISPATCH(add_bounded_sums)(expected, actual, count, magnitude_limit, origin, sums);
}

}  // namespace tensorblame::simd
#endif
