#pragma once

#include "kernels/distance.h"
#include "tensor/tensor.h"

// Converts measured noise to bounds on the results of a correct kernel.
namespace tensorblame {

// Returns the RMS scaled error that any correct kernel with unit `roundoff` may have.
double get_kernel_error_allowance(double roundoff);

// Returns the RMS scaled error that any correct float32 kernel may have.
double get_float32_error_allowance();

// Returns the bound on noise with the RMS error `rms`.
Distance make_noise_bound(double rms);

// Returns true if `error` is within the accuracy of a fast approximation.
bool is_approximation_error(const Distance& error);

// Returns the largest relative error at which a trace tensor with unit `roundoff` matches a value without masking a
// small fault.
double get_strict_trace_tolerance(double roundoff);

// Returns the bound on a result that one perturbed run changes by `noise`.
Distance compute_noise_bound(const Distance& minimum_bound, const Distance& noise);

// Returns the distance from a tie, in steps, within which a quantiser may select either level. Both tensors have the
// quantised type and contain unrounded levels, computed from exact and from perturbed operands.
double compute_tie_distance(const Tensor& exact_levels, const Tensor& perturbed_levels);

// Returns the bound on the error that flipped ties cause in a result that stochastic rounding changes by `step_error`.
// After one quantiser, only the levels near a tie can differ. After several, or in a fused kernel, any level can.
Distance compute_tie_bound(const Distance& step_error, bool can_any_level_differ);

// Returns a mask of the elements for which the limits differ, and `observed` is between them, in either order, to
// within the relative `tolerance`.
Tensor find_elements_between(const Tensor& observed, const Tensor& first_limit, const Tensor& second_limit,
                             double tolerance);

// The components of an absolute error that directed rounding causes.
struct DirectedError {
  double offset = 0;         // the magnitude of the mean error: rounding down or up
  double contraction = 0;    // the magnitude of the mean error towards the tensor's mean: rounding towards zero
  double rms = 0;            // of the whole error
  double element_count = 0;  // excludes non-finite elements

  // Returns true if a component dominates the error, and neither chance nor the same component of `noise` explains it.
  bool exceeds(const DirectedError& noise) const;
};
DirectedError measure_directed_error(const Tensor& expected, const Tensor& observed);

// Returns true if a device's output error is a loss of precision that the declared formats do not account for.
bool is_damaged_by_runtime(double observed_error, double declared_error);

}  // namespace tensorblame
