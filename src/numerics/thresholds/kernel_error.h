#pragma once

#include "numerics/error_model.h"

// The decision constants for the error of a correct kernel, where it cannot be measured.
namespace tensorblame {

// Maximum RMS error of a sum in any order, in roundoffs of its accumulator. Each addition has a uniform error within
// one roundoff, so n terms give sqrt(n / 3) roundoffs. This is for 3,072 terms, the width of a feed-forward layer.
inline constexpr double kMaxSummationRoundoffs = 32;

// Maximum relative error of a sum whose rounding errors have one direction, as when all terms are equal: that of 2^19
// terms in float32, or 8 in bfloat16. A kernel with a larger error has to use a wider accumulator.
inline constexpr double kMaxSummationBias = 0x1p-6;

// Maximum RMS scaled error of a fast approximation. Hardware estimates of a reciprocal, and fast exp, tanh and GELU,
// are accurate to about 11 bits. A relative error of 2^-11 is a scaled error of at most 0.6 times that.
inline constexpr double kMaxApproximationError = 3e-4;

// Maximum systematic error of one node, in roundoffs: one for a scalar that is rounded before use, one for the mean
// error of truncated results, and a quarter for the noise of the estimate.
inline constexpr double kMaxBiasRoundoffs = 2.25;

// Distance from a tie, in quantisation steps, within which a correct kernel may select either level even if its
// operands are exact. A fixed-point requantiser rounds twice, and with at least three fractional bits left after the
// first rounding, that rounding moves the value by at most 2^-4 steps.
inline constexpr double kMinTieDistance = 0x1p-4;

// Minimum ratio of the mean error to the RMS error for directed rounding. The ratio is sqrt(f) if a fraction f of the
// elements is one step off in one direction: 1/4 for the ties within kMinTieDistance, and 1/2 for a quantiser that
// truncates a tensor of which half is zero.
inline constexpr double kMinDirectedErrorFraction = 1.0 / 3;

// Maximum ratio of a kernel's error to that of a simulation that rounds to the same steps independently. Each is within
// one step of the unrounded value, so their errors have one order, and they differ by at most two steps.
inline constexpr double kMaxRequantisationErrorRatio = 2;

// Maximum relative error between a trace tensor and the value that it records: that of 75 nodes that each round to
// bfloat16, about one transformer layer.
inline constexpr double kMaxTraceMatchError = 0.02;

}  // namespace tensorblame
