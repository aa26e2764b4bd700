#include "kernels/simd/strip.h"

#include <type_traits>
#include <utility>

#include "kernels/simd/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/simd/strip.cpp"
#include <hwy/foreach_target.h>

#include "kernels/simd/lanes-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tensorblame::simd::HWY_NAMESPACE {
namespace {

// A tile's sums stay in registers: 24 of the 32 vector registers of AVX-512 and NEON, otherwise 12 of 16.
constexpr int kTileVectors = HWY_TARGET == HWY_AVX3 || HWY_ARCH_ARM_A64 ? 4 : 2;

// One step of the smaller tile is too short to hide the cost of a prefetch.
constexpr int kStepsPerPrefetch = kTileVectors == 4 ? 1 : 4;

// Returns `addend + sum`, rounded to the accumulator type T.
template <class T>
HWY_INLINE Doubles add_as(Doubles addend, Doubles sum) {
  if constexpr (std::is_same_v<T, double>) return addend + sum;
#if TENSORBLAME_EMULATED
  std::array<double, kLanes> lanes;
  FullVector{0}.store(addend + sum, lanes.data());
  for (double& lane : lanes) lane = static_cast<float>(lane);
  return FullVector{0}.load(lanes.data());
#else
  return hn::PromoteTo(kDoubleTag, hn::DemoteTo(hn::Rebind<float, decltype(kDoubleTag)>(), addend + sum));
#endif
}

template <class T>
HWY_INLINE void store_sums(VecOf<T> sum, const double* addend, double* out) {
  if constexpr (std::is_same_v<T, double>) {
    FullVector{0}.store(FullVector{0}.load(addend) + sum, out);
  } else {
    std::array<float, kLanesOf<float>> lanes;
    FullVector{0}.store(sum, lanes.data());
    for (int64_t offset = 0; offset < kLanesOf<float>; offset += kLanes) {
      const Doubles chunk =
          hn::PromoteTo(kDoubleTag, hn::LoadU(hn::Rebind<float, decltype(kDoubleTag)>(), &lanes[offset]));
      FullVector{offset}.store(add_as<T>(FullVector{offset}.load(addend), chunk), out);
    }
  }
}

// Addresses that a tile prefetches incrementally, because a burst of prefetches would stall the processor.
struct PrefetchHints {
  static constexpr int kCount = 8;
  std::array<uintptr_t, kCount> out;
  std::array<uintptr_t, kCount> next_strip_addresses;
  int64_t prefetch_stride;  // byte offset added after each group of `kCount` prefetch instructions
};

template <class T, int kRows, int kVectors>
void multiply_tile(const Strip<T>& strip, const T* right, Rows<const double> addend, Rows<double> out,
                   const PrefetchHints& hints) {
  const hn::ScalableTag<T> tag;
  VecOf<T> sums[kRows][kVectors];  // NOLINT(modernize-avoid-c-arrays): the compiler keeps these in registers
#pragma GCC unroll 6
  for (int row = 0; row < kRows; ++row) {
#pragma GCC unroll 4
    for (int i = 0; i < kVectors; ++i) sums[row][i] = hn::Zero(tag);
  }
  const Rows<const T> left = strip.left;
  const int64_t right_pitch = strip.right.pitch;
  const auto accumulate_step = [&](int64_t k) HWY_ATTR {
#pragma GCC unroll 6
    for (int row = 0; row < kRows; ++row) {
      const VecOf<T> factor = hn::Set(tag, left[row][k]);
#pragma GCC unroll 4
      for (int i = 0; i < kVectors; ++i)
        sums[row][i] = hn::MulAdd(factor, hn::LoadU(tag, right + i * kLanesOf<T>), sums[row][i]);
    }
    right += right_pitch;
  };
  int64_t k = 0;
  for (uint64_t prefetch_index = 0; k + kStepsPerPrefetch <= strip.depth; k += kStepsPerPrefetch, ++prefetch_index) {
    const uint64_t cycle_index = prefetch_index / PrefetchHints::kCount;
    prefetch(hints.out[prefetch_index % PrefetchHints::kCount] +
             cycle_index * kCacheLineSize % (kTileVectors * kLanesOf<T> * sizeof(double)));
    prefetch(hints.next_strip_addresses[prefetch_index % PrefetchHints::kCount] + cycle_index * hints.prefetch_stride);
#pragma GCC unroll 4
    for (int i = 0; i < kStepsPerPrefetch; ++i) accumulate_step(k + i);
  }
  for (; k < strip.depth; ++k) accumulate_step(k);
#pragma GCC unroll 6
  for (int row = 0; row < kRows; ++row) {
#pragma GCC unroll 4
    for (int i = 0; i < kVectors; ++i)
      store_sums<T>(sums[row][i], addend[row] + i * kLanesOf<T>, out[row] + i * kLanesOf<T>);
  }
}

template <class T, int... kIndex>
constexpr auto make_tile_kernel_table(std::integer_sequence<int, kIndex...> /*indices*/) {
  return std::array{multiply_tile<T, kIndex / kTileVectors + 1, kIndex % kTileVectors + 1>...};
}

template <class T>
void multiply_strip(const Strip<T>& strip) {
  static constexpr auto kTiles =
      make_tile_kernel_table<T>(std::make_integer_sequence<int, kStripRows * kTileVectors>());
  constexpr int64_t kTileWidth = kTileVectors * kLanesOf<T>;
  int64_t remaining_vector_count = (strip.columns + kLanesOf<T> - 1) / kLanesOf<T>;
  const int64_t tile_count = (remaining_vector_count + kTileVectors - 1) / kTileVectors;
  PrefetchHints hints;
  const int64_t prefetch_count = (strip.depth + kStepsPerPrefetch - 1) / kStepsPerPrefetch;
  hints.prefetch_stride = (strip.prefetch_byte_count * PrefetchHints::kCount + tile_count * prefetch_count - 1) /
                          (tile_count * prefetch_count);
  for (int64_t tile = 0, column = 0; tile < tile_count; ++tile) {
    // A final tile of one vector has too few accumulators to saturate the FMA units.
    const int64_t vector_count = remaining_vector_count == kTileVectors + 1
                                     ? kTileVectors - 1
                                     : std::min<int64_t>(remaining_vector_count, kTileVectors);
    const int64_t width = std::min(vector_count * kLanesOf<T>, strip.columns - column);
    const Rows<const double> addend{strip.addend.first + column, strip.addend.pitch};
    const Rows<double> out{strip.out.first + column, strip.out.pitch};
    for (int i = 0; i < PrefetchHints::kCount; ++i) {
      hints.out[i] = to_uintptr(out[std::min<int64_t>(i, strip.rows - 1)]);
      hints.next_strip_addresses[i] = i >= strip.prefetch_row_count
                                          ? hints.out[i]
                                          : to_uintptr(strip.prefetch_rows[i]) +
                                                tile * prefetch_count * hints.prefetch_stride / PrefetchHints::kCount;
    }

    const auto multiply_tile = kTiles[(strip.rows - 1) * kTileVectors + vector_count - 1];
    if (width == vector_count * kLanesOf<T>) {
      multiply_tile(strip, strip.right.first + column, addend, out, hints);
    } else {
      static constexpr std::array<double, kTileWidth> kZeros{};
      alignas(kCacheLineSize) std::array<double, kStripRows * kTileWidth> storage;
      const Rows<double> sums{storage.data(), kTileWidth};
      multiply_tile(strip, strip.right.first + column, {kZeros.data(), 0}, sums, hints);
      for (int64_t row = 0; row < strip.rows; ++row) {
        for_each_vector(width, [&](auto chunk) HWY_ATTR {
          chunk.store(add_as<T>(chunk.load(addend[row]), chunk.load(sums[row])), out[row]);
        });
      }
    }
    column += width;
    remaining_vector_count -= vector_count;
  }
}

// Rounds to the 11 significant bits of float16, ties to even, at any magnitude.
HWY_INLINE VecOf<float> to_half_precision(VecOf<float> x) {
  const hn::ScalableTag<uint32_t> word_tag;
  const auto bits = hn::BitCast(word_tag, x);
  const auto rounded_value = bits + hn::Set(word_tag, 0xFFF) + hn::And(hn::ShiftRight<13>(bits), hn::Set(word_tag, 1));
  return hn::BitCast(hn::ScalableTag<float>(), hn::And(rounded_value, hn::Set(word_tag, ~uint32_t{0x1FFF})));
}

HWY_INLINE VecOf<float> add_in_fp16(VecOf<float> sum, VecOf<float> term, bool limit_range) {
  const hn::ScalableTag<float> tag;
  const VecOf<float> next = sum + term;
  if (!limit_range) return to_half_precision(next);
  const VecOf<float> shift = hn::Set(tag, 0.75F);  // the float32 ULP at 0.75 equals the float16 subnormal step
  const VecOf<float> rounded_value =
      hn::IfThenElse(hn::Abs(next) < hn::Set(tag, 0x1p-14F), next + shift - shift, to_half_precision(next));
  return hn::IfThenElse(hn::Abs(sum) > hn::Set(tag, 65504.0F), sum, rounded_value);
}

void multiply_fp16_strip(const Strip<float>& strip, bool limit_range) {
  const hn::ScalableTag<float> tag;
  for (int64_t column = 0; column < strip.columns; column += kLanesOf<float>) {
    const int64_t width = std::min(kLanesOf<float>, strip.columns - column);
    std::array<std::array<float, kLanesOf<float>>, kStripRows> sums{};
    for (int64_t row = 0; row < strip.rows; ++row) std::copy_n(strip.addend[row] + column, width, sums[row].data());
    for (int64_t k = 0; k < strip.depth; ++k) {
      const VecOf<float> right = hn::LoadU(tag, strip.right[k] + column);
      for (int64_t row = 0; row < strip.rows; ++row) {
        const VecOf<float> term = hn::Set(tag, strip.left[row][k]) * right;
        hn::StoreU(add_in_fp16(hn::LoadU(tag, sums[row].data()), term, limit_range), tag, sums[row].data());
      }
    }
    for (int64_t row = 0; row < strip.rows; ++row) std::copy_n(sums[row].data(), width, strip.out[row] + column);
  }
}

void multiply_doubles(const Strip<double>& strip) { multiply_strip(strip); }
void multiply_floats(const Strip<float>& strip) { multiply_strip(strip); }

}  // namespace
}  // namespace tensorblame::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tensorblame::simd {

HWY_EXPORT(multiply_doubles);
HWY_EXPORT(multiply_floats);
HWY_EXPORT(multiply_fp16_strip);

void multiply(const Strip<double>& strip) { HWY_DYNAMIC_DISPATCH(multiply_doubles)(strip); }
void multiply(const Strip<float>& strip) { HWY_DYNAMIC_DISPATCH(multiply_floats)(strip); }
void multiply_in_fp16(const Strip<float>& strip, bool limit_range) {
  HWY_DYNAMIC_DISPATCH(multiply_fp16_strip)(strip, limit_range);
}

}  // namespace tensorblame::simd
#endif
