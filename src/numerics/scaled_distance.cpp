#include "numerics/scaled_distance.h"

#include <algorithm>
#include <cmath>

#include "kernels/distance.h"
#include "numerics/error_model.h"
#include "numerics/sample_sizes.h"
#include "numerics/tensor_reductions.h"
#include "numerics/tensor_sample.h"
#include "tensor/tensor.h"

namespace tensorblame {

Distance compute_distance(const Tensor& expected, const Tensor& actual) {
  const bool same_view = expected.buffer() == actual.buffer() && expected.offset() == actual.offset() &&
                         ((expected.is_row_major() && actual.is_row_major()) ||
                          (expected.shape() == actual.shape() && expected.strides() == actual.strides()));
  if (same_view || expected.count() == 0) return {};
  const bool are_integers = !is_float(expected.storage()) && !is_float(actual.storage());
  if (are_integers && has_equal_values(expected, actual)) return {};
  double typical_magnitude = TensorSample(expected, kTypicalMagnitudeSampleSize).get_typical_magnitude();
  if (typical_magnitude == 0) {  // the tensor is too sparse to estimate from a sample
    const double maximum = get_max_element(expected);
    typical_magnitude = std::isfinite(maximum) ? std::abs(maximum) : 0;
  }
  Distance error = compute_scaled_distance(expected, actual, typical_magnitude);
  if (are_integers) error.max = std::max(error.max, 1.0);  // integers must match exactly, regardless of magnitude
  return error;
}

Distance compute_observed_distance(const Tensor& computed_tensor, const Tensor& observed) {
  if (!computed_tensor || remove_unit_axes(computed_tensor.shape()) != remove_unit_axes(observed.shape()))
    return kUncorrelatedDistance;
  return compute_distance(computed_tensor, observed);
}

bool is_within_bound(const Distance& error, const Distance& bound) {
  return error.rms <= bound.rms && error.max <= bound.max;
}

Distance get_violated_bound(const Distance& error) { return {error.rms * kMajorityFraction, HUGE_VAL}; }

bool tensors_match(const Tensor& expected, const Tensor& actual, const ErrorBound& error_bound) {
  return expected.count() == actual.count() && error_bound.contains(compute_distance(expected, actual));
}

ErrorBound::ErrorBound(double noise)
    : max_rms_error_(std::max(noise, kRoundoffsPerUlp * get_unit_roundoff(DType::f32))),
      max_error_(kMaxElementToRmsErrorRatio * max_rms_error_) {}

ErrorBound ErrorBound::create_strict(double noise) {
  ErrorBound error_bound;
  error_bound.max_error_ *= noise / error_bound.max_rms_error_;
  error_bound.max_rms_error_ = noise;
  return error_bound;
}

}  // namespace tensorblame
