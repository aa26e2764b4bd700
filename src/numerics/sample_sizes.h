#pragma once

#include <cstdint>

// Sample sizes, in elements, of the statistical tests.
namespace tensorblame {

// Number of elements sampled to preselect matches; empirical.
inline constexpr int kDefaultSampleSize = 32;

// Number of elements sampled for the typical magnitude that scales a distance; empirical.
inline constexpr int kTypicalMagnitudeSampleSize = 128;

// Number of leading elements of a weight in which duplicates are counted; empirical.
inline constexpr int64_t kDuplicateSampleSize = 512;

// Number of elements sampled for a compressed weight's zeros, level count and correlation; empirical.
inline constexpr int kWeightSampleSize = 256;

// Total number of elements sampled over all channels of a weight; empirical.
inline constexpr int64_t kChannelSampleBudget = int64_t{1} << 20;

// Minimum number of elements sampled from each channel; empirical.
inline constexpr int64_t kMinChannelSampleSize = 64;

// Maximum number of elements sampled from each channel; empirical.
inline constexpr int64_t kMaxChannelSampleSize = 256;

// Number of elements sampled to find mask values; empirical.
inline constexpr int kMaskSampleSize = 256;

// Number of elements sampled from each tensor to trace the growth of an error; empirical.
inline constexpr int kAmplificationSampleSize = 256;

// Number of elements sampled to detect a narrower format on a device; empirical.
inline constexpr int kNarrowFormatSampleSize = 64;

// Number of elements sampled to match a trace tensor by value; empirical.
inline constexpr int kTraceSampleSize = 96;

}  // namespace tensorblame
