#pragma once

#include <cstddef>
#include <cstdint>

// The decision constants that all stages of the analysis share. Each has one meaning. A stage that needs another
// declares it in numerics/thresholds/.
namespace tensorblame {

// Policy: the output errors that a verdict tolerates.

// Maximum relative output error that is tolerated, whatever the expected rounding error. At 20 dB of signal to noise,
// the noise has 1% of the signal's energy.
inline constexpr double kMaxOutputRelativeError = 0.1;

// Maximum relative output error that is tolerated from a cause that the model does not declare: 40 dB.
inline constexpr double kMaxUndeclaredOutputError = 0.01;

// Minimum relative error that can be significant: one ULP of float16, the most precise format that models are converted
// to.
inline constexpr double kMinSignificantRelativeError = 1e-3;

// Noise: whether rounding accounts for an error.

// Maximum ratio of an error to an estimate of the noise in the same quantity. A normal variable exceeds four standard
// deviations with probability 6e-5.
inline constexpr double kNoiseMargin = 4;

// Maximum ratio of the largest element of rounding noise to its RMS. The largest of 10^8 normal values is 6 standard
// deviations, and the deviation of one element may be `kNoiseMargin` times that of the tensor.
inline constexpr double kMaxElementToRmsErrorRatio = 6 * kNoiseMargin;

// Counterfactuals: whether a hypothesis accounts for an error.

// Minimum factor by which a hypothesis must reduce an RMS error to explain it: it removes 15/16 of the squared error.
inline constexpr double kMinErrorReduction = 4;

// Factor by which a hypothesis must reduce an RMS error to be accepted with no estimate of the noise: ten bits. The
// residual of a wrong hypothesis has the order of the error.
inline constexpr double kConclusiveErrorReduction = 1000;

// Fraction of an error, or of a set, above which a part outweighs the remainder.
inline constexpr double kMajorityFraction = 0.5;

// Sample sizes: whether there is enough evidence.

// Minimum element count to estimate one parameter, such as a scale, an offset or a bias. With `kNoiseMargin` squared
// elements, an effect as large as the noise of one element is significant.
inline constexpr int64_t kMinElementsForEstimate = 16;

// Minimum element count to test the distribution of values: `kMinElementsForEstimate` in each quartile.
inline constexpr int64_t kMinElementsForDistribution = 4 * kMinElementsForEstimate;

// Minimum number of distinct values that identify a number format or a grid. Literals such as 0, 0.5 and 1 fit every
// format, and a graph has few of them. Even float16 values fit bfloat16 by chance only once in eight.
inline constexpr size_t kMinDistinctValueCount = 12;

// Maximum value of an additive attention mask. Masks range from -1e4 to minus infinity, and this is half of -1e4, so
// that it holds after a score is added or the mask is quantised.
inline constexpr double kMaxMaskValue = -5e3;

// Minimum magnitude of a negative result that stands for minus infinity although no operand is a mask. Models write
// -1e9 or the lowest float32 for that, which is over 10^4 times the largest float16.
inline constexpr double kMinSentinelMagnitude = 1e9;

// Number of unit roundoffs in one ULP, the error of one rounding in any direction. This is a definition.
inline constexpr double kRoundoffsPerUlp = 2;

}  // namespace tensorblame
