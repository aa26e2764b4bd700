// Highway's include guard: this file is included once per target.
#if defined(TENSORBLAME_LOAD_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef TENSORBLAME_LOAD_INL_H
#undef TENSORBLAME_LOAD_INL_H
#else
#define TENSORBLAME_LOAD_INL_H
#endif

#include <type_traits>

#include "kernels/simd/lanes-inl.h"
#include "tensor/dtype.h"

// Unaligned vector loads from the common storage formats.
#if !TENSORBLAME_EMULATED
HWY_BEFORE_NAMESPACE();
namespace tensorblame::simd::HWY_NAMESPACE {

// The intermediate type through which Highway converts a narrow `StorageType`.
template <class StorageType>
using IntermediateType = std::conditional_t<std::is_integral_v<StorageType>, int32_t, float>;

template <class T, class StorageType>
HWY_INLINE VecOf<T> load_as(const std::byte* base, int64_t index) {
  const hn::ScalableTag<T> tag;
  const hn::Rebind<StorageType, decltype(tag)> stored_tag;
  const hn::Repartition<uint8_t, decltype(stored_tag)> byte_tag;  // bytes need no alignment
  const auto* bytes = reinterpret_cast<const uint8_t*>(base) + index * static_cast<int64_t>(sizeof(StorageType));
  const auto stored_values = hn::BitCast(stored_tag, hn::LoadU(byte_tag, bytes));
  if constexpr (std::is_same_v<T, StorageType>) {
    return stored_values;
  } else if constexpr (std::is_same_v<StorageType, IntermediateType<StorageType> > ||
                       std::is_same_v<T, IntermediateType<StorageType> >) {
    return hn::PromoteTo(tag, stored_values);
  } else {
    return hn::PromoteTo(tag, hn::PromoteTo(hn::Rebind<IntermediateType<StorageType>, decltype(tag)>(), stored_values));
  }
}

template <>
HWY_INLINE VecOf<float> load_as<float, double>(const std::byte* base, int64_t index) {
  const hn::Half<hn::ScalableTag<float> > half_tag;
  return hn::Combine(hn::ScalableTag<float>(), hn::DemoteTo(half_tag, load_as<double, double>(base, index + kLanes)),
                     hn::DemoteTo(half_tag, load_as<double, double>(base, index)));
}

template <>
HWY_INLINE Doubles load_as<double, int64_t>(const std::byte* base, int64_t index) {
  return hn::ConvertTo(kDoubleTag, load_as<int64_t, int64_t>(base, index));
}

// Truncates and saturates. NaN becomes 0.
template <>
HWY_INLINE VecOf<int64_t> load_as<int64_t, double>(const std::byte* base, int64_t index) {
  const Doubles values = load_as<double, double>(base, index);
  return hn::ConvertTo(hn::ScalableTag<int64_t>(), hn::IfThenZeroElse(hn::IsNaN(values), values));
}

// Returns `callback(a value of Highway's type for format)`, or false if `format` is not a common float format.
template <class Callback>
HWY_INLINE bool dispatch_float_format(DType format, Callback callback) {
  if (format == DType::f64) return callback(double{});
  if (format == DType::f32) return callback(float{});
  if (format == DType::f16) return callback(hwy::float16_t{});
  return format == DType::bf16 && callback(hwy::bfloat16_t{});
}

}  // namespace tensorblame::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
#endif

#endif
