#include "numerics/rounding_bounds.h"

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <vector>

#include "kernels/distance.h"
#include "kernels/rounding.h"
#include "numerics/error_model.h"
#include "numerics/sample_sizes.h"
#include "numerics/scaled_distance.h"
#include "numerics/tensor_sample.h"
#include "tensor/tensor.h"
#include "tensorblame/statistics.h"

namespace tensorblame {

bool is_valid_rounding(double original, double encoded_value, DType format) {
  const DTypeInfo& limits = get_dtype_info(format);
  const double clamped_value = std::clamp(original, limits.lowest, limits.highest);
  if (original == encoded_value || (std::isnan(original) && std::isnan(encoded_value))) return true;
  if (clamped_value != original)
    return encoded_value == clamped_value || (std::isinf(encoded_value) && encoded_value * original > 0);
  const double magnitude = std::max(std::abs(original), std::ldexp(1.0, limits.min_exponent));
  return std::abs(original - encoded_value) <= kRoundoffsPerUlp * get_unit_roundoff(format) * magnitude;
}

bool is_rounding_error(const Tensor& expected, const Tensor& actual, const Statistics& statistics) {
  if (statistics.max_abs_diff == 0) return true;
  if (!is_float(expected.type()) || !is_float(actual.type())) return false;
  if (statistics.max_ulps <= 1) return true;
  const double roundoff = std::max(get_unit_roundoff(expected.type()), get_unit_roundoff(actual.type()));
  // For an 8-bit float, the bounds below would accept almost any error.
  if (roundoff > get_unit_roundoff(DType::bf16) || statistics.relative_error > kNoiseMargin * roundoff) return false;
  const Distance scaled_error = compute_distance(expected, actual);
  return scaled_error.rms <= kRoundoffsPerUlp * roundoff && scaled_error.max <= kNoiseMargin * kNoiseMargin * roundoff;
}

bool is_representable_in(const Tensor& tensor, DType format) {
  std::vector<double> values = TensorSample(tensor, kNarrowFormatSampleSize).values;
  std::ranges::sort(values);
  values.erase(std::unique(values.begin(), values.end()), values.end());
  return values.size() >= kMinDistinctValueCount && std::ranges::all_of(values, [&](double value) {
           return round_to(value, format, {.limit_range = false}) == value;
         });
}

}  // namespace tensorblame
