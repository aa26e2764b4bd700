#include "kernels/simd/gemv.h"

#include <stdexcept>

#include "kernels/simd/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/simd/gemv.cpp"
#include <hwy/foreach_target.h>

#include "kernels/simd/load-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tensorblame::simd::HWY_NAMESPACE {
namespace {

#if TENSORBLAME_EMULATED

bool is_gemv_supported(const ElementBuffer& /*elements*/, const StridedTile& /*matrix*/) { return false; }

template <class T>
void accumulate_gemv_generic(const T* /*row*/, const ElementBuffer& /*elements*/, const StridedTile& /*matrix*/,
                             T* /*sums*/) {
  throw std::logic_error("accumulate_gemv is not supported on this SIMD target");
}

#else

constexpr int kStreamCount = 8;  // matrix lines read concurrently

bool is_gemv_supported(const ElementBuffer& elements, const StridedTile& matrix) {
  return matrix.rows % 16 == 0 && matrix.columns % 16 == 0 && (matrix.column_stride == 1 || matrix.row_stride == 1) &&
         dispatch_float_format(elements.format, [](auto /*storage_tag*/) { return true; });
}

// Loads the vector at `index` and prefetches the same offset in the next group of `kStreamCount` lines.
template <class T, class StorageType>
HWY_API VecOf<T> load_and_prefetch(const std::byte* base, int64_t index, int64_t line_stride) {
  prefetch(to_uintptr(base) + (index + kStreamCount * line_stride) * sizeof(StorageType));
  return load_as<T, StorageType>(base, index);
}

template <class T, class StorageType>
void add_scaled_rows(const T* row, const std::byte* base, const StridedTile matrix, T* sums) {
  for (int64_t k = 0; k < matrix.rows; k += kStreamCount) {
    for (int64_t column = 0; column < matrix.columns; column += kLanesOf<T>) {
      VecOf<T> sum = hn::Zero(hn::ScalableTag<T>());
#pragma GCC unroll 8
      for (int i = 0; i < kStreamCount; ++i) {
        const int64_t index = matrix.offset + (k + i) * matrix.row_stride + column;
        sum = hn::MulAdd(hn::Set(hn::ScalableTag<T>(), row[k + i]),
                         load_and_prefetch<T, StorageType>(base, index, matrix.row_stride), sum);
      }
      FullVector{column}.store(FullVector{column}.load(sums) + sum, sums);
    }
  }
}

template <class T, class StorageType>
void add_dot_products(const T* row, const std::byte* base, const StridedTile matrix, T* sums) {
  const hn::ScalableTag<T> tag;
  for (int64_t column = 0; column < matrix.columns; column += kStreamCount) {
    std::array<VecOf<T>, kStreamCount> dots;
#pragma GCC unroll 8
    for (VecOf<T>& dot : dots) dot = hn::Zero(tag);
    for (int64_t k = 0; k < matrix.rows; k += kLanesOf<T>) {
#pragma GCC unroll 8
      for (int i = 0; i < kStreamCount; ++i) {
        const int64_t index = matrix.offset + (column + i) * matrix.column_stride + k;
        dots[i] = hn::MulAdd(FullVector{k}.load(row),
                             load_and_prefetch<T, StorageType>(base, index, matrix.column_stride), dots[i]);
      }
    }
#pragma GCC unroll 8
    for (int i = 0; i < kStreamCount; ++i) sums[column + i] += hn::GetLane(hn::SumOfLanes(tag, dots[i]));
  }
}

template <class T>
void accumulate_gemv_generic(const T* row, const ElementBuffer& elements, const StridedTile& matrix, T* sums) {
  dispatch_float_format(elements.format, [&](auto storage_tag) HWY_ATTR {
    using StorageType = decltype(storage_tag);
    (matrix.column_stride == 1 ? add_scaled_rows<T, StorageType> : add_dot_products<T, StorageType>)(row, elements.base,
                                                                                                     matrix, sums);
    return true;
  });
}

#endif

void accumulate_gemv_doubles(const double* row, const ElementBuffer& elements, const StridedTile& matrix,
                             double* sums) {
  accumulate_gemv_generic(row, elements, matrix, sums);
}
void accumulate_gemv_floats(const float* row, const ElementBuffer& elements, const StridedTile& matrix, float* sums) {
  accumulate_gemv_generic(row, elements, matrix, sums);
}

}  // namespace
}  // namespace tensorblame::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tensorblame::simd {

HWY_EXPORT(is_gemv_supported);
HWY_EXPORT(accumulate_gemv_doubles);
HWY_EXPORT(accumulate_gemv_floats);

bool is_gemv_supported(const ElementBuffer& elements, const StridedTile& matrix) {
  return HWY_DYNAMIC_DISPATCH(is_gemv_supported)(elements, matrix);
}
void accumulate_gemv(const double* row, const ElementBuffer& elements, const StridedTile& matrix, double* sums) {
  HWY_DYNAMIC_DISPATCH(accumulate_gemv_doubles)(row, elements, matrix, sums);
}
void accumulate_gemv(const float* row, const ElementBuffer& elements, const StridedTile& matrix, float* sums) {
  HWY_DYNAMIC_DISPATCH(accumulate_gemv_floats)(row, elements, matrix, sums);
}

}  // namespace tensorblame::simd
#endif
