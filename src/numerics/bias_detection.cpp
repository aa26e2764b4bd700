#include "numerics/bias_detection.h"

#include <algorithm>
#include <cmath>
#include <optional>

#include "kernels/convert.h"
#include "kernels/elementwise.h"
#include "numerics/relative_error.h"
#include "numerics/rescaling.h"
#include "numerics/scaled_distance.h"
#include "numerics/thresholds/kernel_error.h"

namespace tensorblame {
namespace {

// Flattens `observed`, which disables the search for per-channel scales.
std::optional<Rescaling> fit_affine_error(const Tensor& expected, const Tensor& observed, double max_residual) {
  return find_rescaling(expected, reshape(observed, {observed.count()}), ErrorBound(max_residual));
}

}  // namespace

bool exceeds_bias_threshold(double error, double roundoff) {
  return error > std::max(kMaxBiasRoundoffs * roundoff, kMinSignificantRelativeError);
}

bool is_biased(const Tensor& expected, const Tensor& observed, double roundoff) {
  return expected.count() >= kMinElementsForEstimate &&
         exceeds_bias_threshold(compute_relative_error(expected, observed), roundoff) &&
         fit_affine_error(expected, observed, get_violated_bound(compute_distance(expected, observed)).rms);
}

double compute_systematic_error(const Tensor& expected, const Tensor& observed) {
  const std::optional<Rescaling> affine_fit = fit_affine_error(expected, observed, HUGE_VAL);
  return affine_fit ? compute_relative_error(expected, expected * affine_fit->scale + affine_fit->offset) : HUGE_VAL;
}

}  // namespace tensorblame
