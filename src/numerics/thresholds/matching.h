#pragma once

#include "numerics/error_model.h"

// The decision constants for matching weights and activations, where no exact test applies.
namespace tensorblame {

// Minimum correlation of a tensor with a lossy copy of it. 1-bit quantisation leaves 0.8, and pruning 90% of the
// elements 0.66. Unrelated tensors of `kMinElementsForDistribution` elements are `kNoiseMargin` deviations below.
inline constexpr double kMinCorrelation = 0.5;

// Maximum relative difference of two equal scale factors, beyond their statistical uncertainty: one ULP of bfloat16,
// the least precise type that stores a scale, or two steps of an 8-bit range.
inline constexpr double kScaleTolerance = 0.01;

// Maximum RMS error of a calibrated weight, in quantisation steps. Calibration, as in GPTQ, moves each element to
// compensate for the rounding of others, but an error of several steps would waste the lowest bit.
inline constexpr double kMaxCalibrationErrorInSteps = 1.5;

// Maximum ratio of a weight's largest quantisation error to its typical error, if the file does not declare the steps.
// With a larger ratio, one step of the coarsest channel would exceed the whole 8-bit range of a typical channel.
inline constexpr double kMaxChannelStepRatio = 128;

// Maximum relative error assumed for a compressed weight that has no original: one step of 4-bit quantisation, relative
// to the largest magnitude.
inline constexpr double kMaxUnmatchedWeightNoise = 0.125;

// Factor by which the absence of a normalisation favours the folded weight over the unfolded one, in squared error. It
// is below 2, the ratio for a fold that changes a weight by as much as its encoding does, so it decides only where the
// encoding cannot.
inline constexpr double kFoldPriorRatio = 1.5;

}  // namespace tensorblame
