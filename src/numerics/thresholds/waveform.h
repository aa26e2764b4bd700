#pragma once

#include <cstdint>

// Constants that distinguish a waveform from class scores, which have the same shape.
namespace tensorblame {

// Minimum length of a waveform, in samples: 1/8 s at 8 kHz. It exceeds the 1,001 classes of ImageNet.
inline constexpr int64_t kMinWaveformLength = 1024;

// Minimum correlation between adjacent samples of a waveform that exceeds the range from -1 to 1. It is the cosine of
// the phase step of a tone at 1/14 of the sample rate. Class scores, whose order is arbitrary, have a lower one.
inline constexpr double kMinWaveformCorrelation = 0.9;

}  // namespace tensorblame
