// Highway's include guard: this file is included once per target.
#if defined(TENSORBLAME_LANES_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef TENSORBLAME_LANES_INL_H
#undef TENSORBLAME_LANES_INL_H
#else
#define TENSORBLAME_LANES_INL_H
#endif

#include <hwy/highway.h>

#include <algorithm>
#include <array>
#include <cstdint>
#include <limits>

// Whether this is the plain C++ target. In old Highway releases its float conversions mishandle infinities.
#define TENSORBLAME_EMULATED (HWY_TARGET == HWY_SCALAR || HWY_TARGET == HWY_EMU128)

HWY_BEFORE_NAMESPACE();
namespace tensorblame::simd::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

template <class T>
using VecOf = hn::Vec<hn::ScalableTag<T>>;
template <class T>
constexpr int64_t kLanesOf = hn::MaxLanes(hn::ScalableTag<T>());

using Doubles = VecOf<double>;
using Uint64Vector = VecOf<uint64_t>;
using Mask = hn::Mask<hn::ScalableTag<double>>;
constexpr hn::ScalableTag<double> kDoubleTag;
constexpr hn::ScalableTag<uint64_t> kWordTag;
constexpr int64_t kLanes = kLanesOf<double>;
constexpr int64_t kCacheLineSize = 64;
constexpr double kInfinity = std::numeric_limits<double>::infinity();
constexpr double kNan = std::numeric_limits<double>::quiet_NaN();
constexpr uint64_t kExponentBits = uint64_t{0x7FF} << 52;

HWY_API Doubles splat(double value) { return hn::Set(kDoubleTag, value); }
HWY_API Uint64Vector splat_uint64(uint64_t value) { return hn::Set(kWordTag, value); }
HWY_API Uint64Vector to_bits(Doubles x) { return hn::BitCast(kWordTag, x); }
HWY_API Doubles from_bits(Uint64Vector bits) { return hn::BitCast(kDoubleTag, bits); }
HWY_API double sum_lanes(Doubles x) { return hn::GetLane(hn::SumOfLanes(kDoubleTag, x)); }
HWY_API double reduce_max_lanes(Doubles x) { return hn::GetLane(hn::MaxOfLanes(kDoubleTag, x)); }
HWY_API int64_t count_true(Mask mask) { return static_cast<int64_t>(hn::CountTrue(kDoubleTag, mask)); }
HWY_API bool all_true(Mask mask) { return hn::AllTrue(kDoubleTag, mask); }
HWY_API Mask is_finite(Doubles x) { return hn::Lt(hn::Abs(x), splat(kInfinity)); }

// Prefetch addresses are integers, because they may be out of bounds.
HWY_API uintptr_t to_uintptr(const void* pointer) { return reinterpret_cast<uintptr_t>(pointer); }
HWY_API void prefetch(uintptr_t address) {
  __builtin_prefetch(reinterpret_cast<const void*>(address));  // NOLINT(performance-no-int-to-ptr)
}

// `minimum` and `maximum` propagate NaN. Highway's Min and Max handle NaN differently on each target.
HWY_API Doubles minimum(Doubles a, Doubles b) { return hn::IfThenElse(hn::Or(hn::Lt(a, b), hn::IsNaN(a)), a, b); }
HWY_API Doubles maximum(Doubles a, Doubles b) { return hn::IfThenElse(hn::Or(hn::Gt(a, b), hn::IsNaN(a)), a, b); }

// One full vector of an array, starting at element `offset`.
struct FullVector {
  int64_t offset;

  template <class T>
  HWY_INLINE VecOf<T> load(const T* array, T /*filler*/ = 0) const {
    return hn::LoadU(hn::ScalableTag<T>(), array + offset);
  }
  template <class T>
  HWY_INLINE void store(VecOf<T> vector, T* array) const {
    hn::StoreU(vector, hn::ScalableTag<T>(), array + offset);
  }
};

// The last `count` elements of an array. The remaining lanes load as `padding_value` and are not stored.
struct PartialVector {
  int64_t offset;
  int64_t count;

  template <class T>
  HWY_INLINE VecOf<T> load(const T* array, T padding_value = 0) const {
    const hn::ScalableTag<T> tag;
#if HWY_MEM_OPS_MIGHT_FAULT
    std::array<T, kLanesOf<T>> lanes;
    for (int64_t lane = 0; lane < kLanesOf<T>; ++lane)
      lanes[lane] = lane < count ? array[offset + lane] : padding_value;
    return hn::LoadU(tag, lanes.data());
#else
    const auto lane_mask = hn::FirstN(tag, count);
    return hn::IfThenElse(lane_mask, hn::MaskedLoad(lane_mask, tag, array + offset), hn::Set(tag, padding_value));
#endif
  }
  template <class T>
  HWY_INLINE void store(VecOf<T> vector, T* array) const {
    const hn::ScalableTag<T> tag;
#if HWY_MEM_OPS_MIGHT_FAULT
    std::array<T, kLanesOf<T>> lanes;
    hn::StoreU(vector, tag, lanes.data());
    for (int64_t lane = 0; lane < kLanesOf<T>; ++lane) {
      if (lane < count) array[offset + lane] = lanes[lane];
    }
#else
    hn::BlendedStore(vector, hn::FirstN(tag, count), tag, array + offset);
#endif
  }
};

// Calls `visit` with each FullVector of `count` elements, then with a PartialVector for any remainder.
template <class T = double, class Visitor>
HWY_API void for_each_vector(int64_t count, Visitor visit) {
  int64_t offset = 0;
  for (; offset + kLanesOf<T> <= count; offset += kLanesOf<T>) visit(FullVector{offset});
  if (kLanesOf < T >> 1 && offset < count) visit(PartialVector{offset, count - offset});
}

}  // namespace tensorblame::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
