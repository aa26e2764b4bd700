#pragma once

#include <cstdint>
#include <span>
#include <vector>

// The inner loops of sliding windows.
namespace tensorblame::simd {

// The inputs that one window element reads for a range of outputs. Outputs that are in no run read padding.
struct Tap {
  // Output `output + i` reads input `input + i * stride`, for i in [0, length).
  struct Run {
    int64_t output;
    int64_t input;
    int64_t length;
  };
  std::vector<Run> runs;
  int64_t stride = 1;
  // True if `runs` is not empty and `input - output` is constant across all runs.
  bool is_shift = false;
};

// Sets all `count` outputs, with zero for padding.
void copy_tap(const Tap& tap, const double* input, int64_t count, double* out);
void copy_tap(const Tap& tap, const float* input, int64_t count, float* out);
void add_tap(const Tap& tap, const double* input, double* out);
// out[i] = bias + the sum over k of weights[k] * input[offsets[k] + i], for i in [0, count).
void sum_weighted_shifts(const double* input, std::span<const int64_t> offsets, const double* weights, double bias,
                         int64_t count, double* out);
void accumulate_tap_maximum(const Tap& tap, const double* input, double* out);

}  // namespace tensorblame::simd
