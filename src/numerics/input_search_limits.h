#pragma once

#include <cstddef>
#include <cstdint>

// Limits on the cost and on the values of the search for inputs that expose a difference.
// Costs are estimates of the number of multiplications, so that results do not depend on the machine.
namespace tensorblame {

// The cost of one element of any node's result, and that of reading one element of a weight; empirical.
inline constexpr double kElementCost = 32;

// The assumed reduction length of a contraction of two activations: a common head size.
inline constexpr double kAttentionReductionLength = 64;

// A cost that is allowed for any model: about as long as the process takes to start and load it.
inline constexpr double kNegligibleCost = 0x1p27;

// Maximum cost of the isolated tests of one kind of region, as a fraction of one run of the reference.
inline constexpr double kMaxIsolatedTestFraction = 1.0 / 16;

// Maximum cost of a trial that no observed difference motivates, as a fraction of one run of the reference for each
// given sample. The comparison of one sample costs at least four such runs.
inline constexpr double kMaxSpeculativeTrialFraction = 0.25;

// Number of float probes that a region gets whatever its cost: large values, zeros and NaN.
inline constexpr size_t kMinFloatProbeCount = 3;

// Minimum size of the tensors that a row-wise region is screened on. Each channel then has both signs, except with
// probability 3e-5, and the values reach 3.5 standard deviations.
inline constexpr int64_t kMinScreenedRowCount = 16;
inline constexpr int64_t kMinScreenedElementCount = 4096;

// Maximum factor on the standard normal activations of an isolated test, which then stay below a mask value.
inline constexpr double kMaxProbeScale = 1024;

// Maximum magnitude of a searched float input, unless a sample exceeds it. Unscaled pixels are the largest values that
// models are commonly given, and any float16 model overflows on large enough ones.
inline constexpr double kMaxSearchedMagnitude = 255;

// Headroom below which a masked score can overflow: the sum of two masks is twice a mask value.
inline constexpr double kMaskSumFactor = 2;

// A trial is skipped if it costs more than both limits: about ten seconds of one core, and a number of runs of the
// reference on the first sample.
inline constexpr double kMaxTrialCost = 0x1p38;
inline constexpr double kMaxTrialRunCount = 16;

// Maximum threshold that a generated sequence exceeds. The attention scores of one head then take over 130 MB.
inline constexpr int64_t kMaxSearchedLength = 4096;

// A larger literal is a sentinel, such as the end of an unbounded slice, and not a length.
inline constexpr int64_t kMaxLengthLiteral = int64_t{1} << 20;

// Number of consecutive token ids that are tried from 0. Vocabularies keep their special tokens there, or at the end.
inline constexpr int64_t kSweptTokenCount = 128;

// Maximum number of samples that one list of integer values is spread over.
inline constexpr size_t kMaxIntegerProbeCount = 12;

// Maximum number of full comparisons on searched inputs.
inline constexpr int kMaxConfirmationCount = 8;

// Maximum number of steps to find the common inputs of two regions.
inline constexpr int kMaxRegionExpansionCount = 64;

// Maximum number of consecutive matches that a region is extended over, to test whether its deviation cancels.
inline constexpr size_t kMaxSuspendedMatchCount = 16;

// Number of producers that are prepended to a region to restrict its inputs to the values that they can take.
inline constexpr int kRangeContextDepth = 6;

}  // namespace tensorblame
