#include "kernels/simd/taps.h"

#include "kernels/simd/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/simd/taps.cpp"
#include <hwy/foreach_target.h>

#include "kernels/simd/lanes-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tensorblame::simd::HWY_NAMESPACE {
namespace {

// Loads `first[0]`, `first[stride]`, ..., up to `count` elements or one full vector.
template <class T>
HWY_API VecOf<T> load_strided(const T* first, int64_t stride, int64_t count) {
  constexpr int64_t kSize = kLanesOf<T>;
#if HWY_TARGET != HWY_SCALAR
  if (stride == 2) {
    const hn::ScalableTag<T> tag;
    if (count > kSize) return hn::ConcatEven(tag, FullVector{kSize}.load(first), FullVector{0}.load(first));
    const int64_t input_extent = 2 * count - 1;
    return hn::ConcatEven(tag,
                          input_extent > kSize ? PartialVector{kSize, input_extent - kSize}.load(first) : hn::Zero(tag),
                          PartialVector{0, std::min(input_extent, kSize)}.load(first));
  }
#endif
  std::array<T, kSize> lanes{};
  for (int64_t i = 0; i < std::min(kSize, count); ++i) lanes[i] = first[i * stride];
  return FullVector{0}.load(lanes.data());
}

// Calls visit(part, values, the run's outputs) for each vector of inputs.
template <class T, class Visitor>
HWY_API void for_each_input(const Tap& tap, const T* input, T* out, Visitor visit) {
  const int64_t stride = tap.stride;
  for (const Tap::Run run : tap.runs) {
    const T* source = input + run.input;
    T* destination = out + run.output;
    if (stride == 1) {
      for_each_vector<T>(run.length, [&](auto chunk) HWY_ATTR { visit(chunk, chunk.load(source), destination); });
    } else {
      for_each_vector<T>(run.length, [&](auto chunk) HWY_ATTR {
        visit(chunk, load_strided(source + chunk.offset * stride, stride, run.length - chunk.offset), destination);
      });
    }
  }
}

template <class T>
HWY_API void fill_zeros(T* out, int64_t count) {
  if (count == 1) {
    *out = 0;
  } else {
    for_each_vector<T>(count, [&](auto chunk) HWY_ATTR { chunk.store(hn::Zero(hn::ScalableTag<T>()), out); });
  }
}

template <class T>
HWY_API void copy_tap_generic(const Tap& tap, const T* input, int64_t count, T* out) {
  if (tap.is_shift) {
    const Tap::Run first = tap.runs.front();
    const int64_t span = tap.runs.back().output + tap.runs.back().length - first.output;
    for_each_vector<T>(span,
                       [&](auto chunk) HWY_ATTR { chunk.store(chunk.load(input + first.input), out + first.output); });
  } else {
    for_each_input(tap, input, out,
                   [](auto chunk, VecOf<T> x, T* destination) HWY_ATTR { chunk.store(x, destination); });
  }
  int64_t output_index = 0;
  for (const Tap::Run run : tap.runs) {
    fill_zeros(out + output_index, run.output - output_index);
    output_index = run.output + run.length;
  }
  fill_zeros(out + output_index, count - output_index);
}

void copy_doubles(const Tap& tap, const double* input, int64_t count, double* out) {
  copy_tap_generic(tap, input, count, out);
}
void copy_floats(const Tap& tap, const float* input, int64_t count, float* out) {
  copy_tap_generic(tap, input, count, out);
}

void add_tap(const Tap& tap, const double* input, double* out) {
  for_each_input(tap, input, out, [](auto chunk, Doubles x, double* destination) HWY_ATTR {
    chunk.store(x + chunk.load(destination), destination);
  });
}

void sum_weighted_shifts(const double* input, std::span<const int64_t> offsets, const double* weights, double bias,
                         int64_t count, double* out) {
  constexpr int kAccumulatorCount = 4;
  for (; count >= kAccumulatorCount * kLanes;
       count -= kAccumulatorCount * kLanes, input += kAccumulatorCount * kLanes, out += kAccumulatorCount * kLanes) {
    std::array<Doubles, kAccumulatorCount> sums;
    sums.fill(splat(bias));
    for (size_t k = 0; k < offsets.size(); ++k) {
#pragma GCC unroll 4
      for (int i = 0; i < kAccumulatorCount; ++i)
        sums[i] = hn::MulAdd(FullVector{offsets[k] + i * kLanes}.load(input), splat(weights[k]), sums[i]);
    }
#pragma GCC unroll 4
    for (int i = 0; i < kAccumulatorCount; ++i) FullVector{i * kLanes}.store(sums[i], out);
  }
  for_each_vector(count, [&](auto chunk) HWY_ATTR {
    Doubles sum = splat(bias);
    for (size_t k = 0; k < offsets.size(); ++k)
      sum = hn::MulAdd(chunk.load(input + offsets[k]), splat(weights[k]), sum);
    chunk.store(sum, out);
  });
}

void accumulate_tap_maximum(const Tap& tap, const double* input, double* out) {
  for_each_input(tap, input, out, [](auto chunk, Doubles x, double* destination) HWY_ATTR {
    chunk.store(maximum(x, chunk.load(destination)), destination);
  });
}

}  // namespace
}  // namespace tensorblame::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tensorblame::simd {

HWY_EXPORT(copy_doubles);
HWY_EXPORT(copy_floats);
HWY_EXPORT(add_tap);
HWY_EXPORT(sum_weighted_shifts);
HWY_EXPORT(accumulate_tap_maximum);

void copy_tap(const Tap& tap, const double* input, int64_t count, double* out) {
  HWY_DYNAMIC_DISPATCH(copy_doubles)(tap, input, count, out);
}
void copy_tap(const Tap& tap, const float* input, int64_t count, float* out) {
  HWY_DYNAMIC_DISPATCH(copy_floats)(tap, input, count, out);
}
void add_tap(const Tap& tap, const double* input, double* out) { HWY_DYNAMIC_DISPATCH(add_tap)(tap, input, out); }
void sum_weighted_shifts(const double* input, std::span<const int64_t> offsets, const double* weights, double bias,
                         int64_t count, double* out) {
  HWY_DYNAMIC_DISPATCH(sum_weighted_shifts)(input, offsets, weights, bias, count, out);
}
void accumulate_tap_maximum(const Tap& tap, const double* input, double* out) {
  HWY_DYNAMIC_DISPATCH(accumulate_tap_maximum)(tap, input, out);
}

}  // namespace tensorblame::simd
#endif
