#pragma once

#include <cstddef>

// Limits for grouping the failures of a suite. They affect the summary, and no verdict.
namespace tensorblame {

// Minimum fraction of elements within the tolerance for a mismatch to be classified as minor; empirical.
inline constexpr double kMinMinorMismatchFraction = 0.99;

// Minimum number of models that a rule must cover, because any rule would fit one model.
inline constexpr size_t kMinModelsPerCluster = 2;

// Reciprocal of the maximum fraction of models not covered by the rules when an operator's failures are split;
// empirical.
inline constexpr size_t kUncoveredModelDivisor = 3;

// Maximum length, in characters, of an attribute value in a condition of a failure rule; empirical.
inline constexpr size_t kMaxAttributeValueLength = 40;

// Maximum number of leading characters of a message by which failures are grouped; empirical.
inline constexpr size_t kMaxMessageKeyLength = 1000;

}  // namespace tensorblame
