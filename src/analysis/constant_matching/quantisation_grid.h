#pragma once

#include <cmath>
#include <cstdint>
#include <optional>

#include "analysis/constant_matching/channel_anomalies.h"
#include "kernels/distance.h"
#include "tensor/tensor.h"

// Tests whether a quantised tensor encodes an original of the same shape. Errors are measured in quantisation steps,
// so the tests do not depend on the distribution of the original's values.
namespace tensorblame {

// The error bounds of rounding, in steps: to the nearest level, and in any mode, which selects an adjacent level.
inline constexpr double kNearestRoundingErrorInSteps = 0.5;
inline constexpr double kMaxEncodingErrorInSteps = 1;

// Each element of `decoded` is `offset + level * step`, for an integer level in [min_level, max_level]. All three
// tensors have the same shape.
struct QuantisedTensor {
  Tensor decoded;
  Tensor step;
  Tensor offset;
  double min_level = 0;
  double max_level = 0;
};

// Returns the leading elements of each axis. A test that fails on these elements fails on the whole tensor.
Tensor crop_tensor(const Tensor& tensor);
QuantisedTensor crop_tensor(const QuantisedTensor& tensor);

// Errors in steps, excluding the rounding error of the decoded type.
struct StepErrors {
  double max_error = 0;
  double rms_error = 0;
  // An element is clipped if its original is outside the range of the levels.
  int64_t clipped_count = 0;
  double max_error_after_clipping = 0;
  int64_t inexact_count = 0;  // elements that do not hold their nearest level
  // Along axis 0 or 1, most channels hold the nearest level of each element. The quantiser therefore rounds to nearest,
  // and calibration does not explain the errors in the other channels.
  bool has_nearest_rounding = false;
  EncodingStatistics loss;  // the sums of squares, in the units of the original
};
// Stops early, with incomplete statistics, once `max_error` exceeds `error_limit`.
StepErrors measure_step_errors(const Tensor& original, const QuantisedTensor& copy, double error_limit = HUGE_VAL);

// Returns the loss if each element of `copy` holds its nearest level and is within one step of `original`. This is
// several times faster than `measure_step_errors`.
std::optional<EncodingStatistics> check_nearest_rounding(const Tensor& original, const QuantisedTensor& copy);

// Returns `original` multiplied by factors for which `copy` is the result of rounding to nearest, or nullopt if there
// are none. There is one factor for each index of `channel_axis`, or a single factor if `channel_axis` is nullopt.
std::optional<RescaledWeight> solve_scale_factors(const Tensor& original, const QuantisedTensor& copy,
                                                  std::optional<int> channel_axis);

// Returns true if the float tensor `copy` is `original` rounded to nearest on a symmetric grid of at most 8 bits, per
// tensor or per channel. The step is inferred from `copy`.
bool is_rounded_to_grid(const Tensor& original, const Tensor& copy);

}  // namespace tensorblame
