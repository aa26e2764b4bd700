#pragma once

#include <cstddef>
#include <cstdint>

// Limits on the search for the parameter value that repairs a fault. They affect the explanation, and not the verdict.
namespace tensorblame {

// Maximum node count of a backward slice whose parameters are varied: a decomposed attention in several decode steps.
inline constexpr size_t kMaxParameterSliceNodeCount = 192;

// Budget of a search, as a multiple of the cost of its slice, in addition to kBaseTrialBudget; empirical.
inline constexpr int64_t kParameterSearchCostMultiplier = 64;

// Maximum number of failed searches in slices with the same operators, as in the layers of one model; empirical.
inline constexpr int kMaxFailedSearchCount = 2;

// Largest integer that is tried without occurring in either slice: it exceeds every rank and most enumerations.
inline constexpr int64_t kMaxEnumeratedInteger = 8;

// Maximum length of a list for which all permutations are tried.
inline constexpr size_t kMaxPermutedListLength = 4;

// Range of the powers of ten from which a fit may start: from the smallest usual epsilon to the largest rotary base.
inline constexpr int kMinFitExponent = -12;
inline constexpr int kMaxFitExponent = 8;

// Maximum number of secant steps in one fit. Each multiplies the number of correct digits by about 1.6.
inline constexpr int kMaxSecantStepCount = 10;

// Relative size of the first secant step; empirical.
inline constexpr double kFirstSecantStep = 1.0 / 16;

// Number of elements sampled for the residual of a fit; empirical.
inline constexpr int kFitSampleSize = 1024;

// Number of partial repairs that are extended with other parameters, and the maximum number of extensions; empirical.
inline constexpr size_t kExtendedTrialCount = 3;
inline constexpr int kMaxExtensionCount = 4;

// Maximum number of pairs of discrete values tried in one search; empirical.
inline constexpr int kMaxParameterPairCount = 512;

}  // namespace tensorblame
