#pragma once

#include <cstdint>

// Thresholds of the output metric in numerics/output_error.h.
namespace tensorblame {

// Minimum ratio of two magnitudes that belong to different scales; dimensionless. One 8-bit range for both leaves the
// smaller 5 bits at this ratio, and a rounding error of 3%. Below it the relative L2 error is of the right order.
inline constexpr double kMinScaleRatio = 8;

// Minimum number of nonzero elements, or degrees of freedom, that define a scale. The RMS of 8 normal values is within
// a factor of 2 of their standard deviation with probability 98%.
inline constexpr int64_t kMinScaleElementCount = 8;

// Minimum ratio of an output's norm to its centred norm for the offset to be removed; dimensionless. Rectified
// Gaussian features have 1.2 and uniform values from zero have 2, and neither has an offset.
inline constexpr double kMinOffsetNormRatio = 2.5;

// Minimum fraction of the rows of a score tensor whose top class is unchanged or nearly tied. This is a policy: a
// classifier that changes more than one clear decision in five is damaged, whatever the norm of its error.
inline constexpr double kMinTop1Agreement = 0.8;

// Minimum difference of two scores that is not a near-tie, in standard deviations of the scores: one step of an 8-bit
// quantiser whose range is 8 standard deviations.
inline constexpr double kMinTieMargin = 8.0 / 256;

}  // namespace tensorblame
