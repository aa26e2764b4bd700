#pragma once

#include <cstddef>
#include <cstdint>

// Heuristics for classifying a model's inputs, which select the values that are generated for them.
namespace tensorblame {

// Maximum 8-bit pixel value.
inline constexpr double kMaxRawPixelValue = 255;

// Maximum element value of a scaled float image. A larger value indicates unscaled pixels; empirical.
inline constexpr double kMaxScaledPixelValue = 16;

// Maximum value range of an example input; the reciprocal is the minimum. An input outside these limits is classified
// as uniform or uninitialised; empirical.
inline constexpr double kMaxExampleRange = 1e9;

// Maximum row count of a type id table indexed by computed values. A larger table is a position table; empirical.
inline constexpr int64_t kMaxTypeIdTableRows = 4;

// Maximum channel count of a rank-4 tensor that is classified as an image; empirical.
inline constexpr int64_t kMaxImageChannelCount = 4;

// Minimum height and width, in pixels, of an image for augmentation; empirical.
inline constexpr int64_t kMinImageSideLength = 8;

// Maximum channel count of a dynamically sized image that contains pixels, not latents; empirical.
inline constexpr int64_t kMaxPixelChannelCount = 3;

// Maximum number of computed tensors that are tested as padding masks. A model computes its mask first.
inline constexpr size_t kMaxComputedMaskCount = 16;

// Limits of the search for input sizes that a model accepts. They bound its time and memory, and decide no verdict.
inline constexpr int kMaxSizeProbeCount = 256;
inline constexpr int kMaxSecantStepCount = 6;
inline constexpr int64_t kMaxNearbySizeRatio = 4;         // of a default size to the smaller ones that are tried first
inline constexpr int64_t kMaxSizeGrowthFactor = 64;       // of a size that no number of the failing node suggests
inline constexpr int64_t kMaxSolvedAxisSize = 4096;       // attention is quadratic in it; a waveform is exempt
inline constexpr double kMaxSolvedElementCount = 0x1p22;  // of one input: an image of 3 x 1024 x 1024 fits
inline constexpr int64_t kMaxImageSizeMultiple = 64;      // six levels of downsampling

// An input that is too short for a window is enlarged by `kMinimumSizeMultiplier` beyond its minimum size, if it has at
// most `kMaxEnlargedElementCount` elements.
inline constexpr int64_t kMinimumSizeMultiplier = 4;
inline constexpr int64_t kMaxEnlargedElementCount = 1 << 15;

}  // namespace tensorblame
