#pragma once

// Decision constants for the output error that declared number formats cause. See numerics/precision_limits.h.
namespace tensorblame {

// Maximum ratio of an output error to its rounding error estimate, above which an error without a finding is
// inconclusive; dimensionless. For a single element and an estimate from six runs, the ratio has Student's t
// distribution, which exceeds 10 with probability 6e-5: the significance level of kNoiseMargin.
inline constexpr double kMaxErrorToEstimateRatio = 10;

// Minimum ratio of a node's relative output error to that of its inputs for the node to amplify; dimensionless. The
// gain of a well-conditioned node is within kNoiseMargin, and repairing the node must remove a further factor of
// kMinErrorReduction: four bits in all.
inline constexpr double kMinAmplificationFactor = 16;

// Maximum ratio of the output errors that one cause produces on two samples; dimensionless. The ratio of two RMS errors
// of kMinElementsForEstimate elements each exceeds 2 with probability 0.4%, by the F distribution.
inline constexpr double kMaxSampleErrorRatio = 2;

}  // namespace tensorblame
