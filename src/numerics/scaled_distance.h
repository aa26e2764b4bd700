#pragma once

#include "kernels/distance.h"
#include "tensor/tensor.h"

// Measures and bounds the distance between two tensors, with each error scaled by the magnitude of its element.
namespace tensorblame {

// The scaled distance of unrelated tensors.
inline constexpr Distance kUncorrelatedDistance = {1, 2};

// Scales each element's error by its magnitude plus a typical magnitude, so that mask values cannot dominate the
// result.
Distance compute_distance(const Tensor& expected, const Tensor& actual);

// Returns `kUncorrelatedDistance` if `computed_tensor` is empty or the shapes differ in more than axes of size 1.
Distance compute_observed_distance(const Tensor& computed_tensor, const Tensor& observed);

bool is_within_bound(const Distance& error, const Distance& bound);

// Returns a bound that `error` exceeds, for an incorrect result that is within the rounding bound.
Distance get_violated_bound(const Distance& error);

// Bounds the distance between two exact results whose constants have the relative error `noise`. The bound always
// includes the float32 rounding error of constants.
class ErrorBound {
 public:
  explicit ErrorBound(double noise = 0);
  // Creates a bound without the float32 minimum.
  static ErrorBound create_strict(double noise);

  double max_error() const { return max_error_; }
  bool contains(const Distance& error) const { return is_within_bound(error, {max_rms_error_, max_error_}); }

 private:
  double max_rms_error_;
  double max_error_;
};

// Returns true if the element counts are equal and the elements, in order, are within `error_bound`.
bool tensors_match(const Tensor& expected, const Tensor& actual, const ErrorBound& error_bound = ErrorBound());

}  // namespace tensorblame
