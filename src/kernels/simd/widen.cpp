#include "kernels/simd/widen.h"

#include "kernels/simd/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/simd/widen.cpp"
#include <hwy/foreach_target.h>

#include "kernels/simd/load-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tensorblame::simd::HWY_NAMESPACE {
namespace {

#if TENSORBLAME_EMULATED

template <class T>
bool widen_generic(const ElementBuffer& /*elements*/, const StridedTile& /*patch*/, T* /*out*/, int64_t /*pitch*/) {
  return false;
}

#else

// In these loops the last step overlaps the previous step, so no remainder loop is needed.
template <class T, class StorageType>
void widen_rows(const std::byte* base, const StridedTile tile, T* out, int64_t pitch) {
  constexpr int64_t kPrefetchRowCount = 16 / sizeof(StorageType);
  const int64_t last_column = tile.columns - kLanesOf<T>;
  for (int64_t row = 0; row < tile.rows; ++row, out += pitch) {
    const int64_t start = tile.offset + row * tile.row_stride;
    // The hardware prefetcher predicts neither the jump to the next row nor the continuation of a single row.
    const int64_t prefetch_offset = tile.rows == 1                        ? tile.columns
                                    : row + kPrefetchRowCount < tile.rows ? kPrefetchRowCount * tile.row_stride
                                                                          : 0;
    for (int64_t column = 0; column < last_column; column += kLanesOf<T>) {
      prefetch(to_uintptr(base) + (start + prefetch_offset + column) * sizeof(StorageType));
      FullVector{column}.store(load_as<T, StorageType>(base, start + column), out);
    }
    FullVector{last_column}.store(load_as<T, StorageType>(base, start + last_column), out);
  }
}

// Deinterleaving the even and odd lanes log2(n) times transposes an n-by-n block.
template <class T>
HWY_INLINE void transpose(std::array<VecOf<T>, kLanesOf<T> >& square) {
  const hn::ScalableTag<T> tag;
  constexpr int kHalf = kLanesOf<T> / 2;
#pragma GCC unroll 4
  for (int span = 1; span <= kHalf; span *= 2) {
    const auto previous = square;
#pragma GCC unroll 8
    for (int i = 0; i < kHalf; ++i) {
      square[i] = hn::ConcatEven(tag, previous[2 * i + 1], previous[2 * i]);
      square[i + kHalf] = hn::ConcatOdd(tag, previous[2 * i + 1], previous[2 * i]);
    }
  }
}

template <class T, class StorageType>
void widen_transposed(const std::byte* base, const StridedTile tile, T* out, int64_t pitch) {
  constexpr int64_t kSquareSize = kLanesOf<T>;
  constexpr int64_t kRowBlockSize = 64;  // large enough to use entire cache lines of the source
  for (int64_t row_block = 0; row_block < tile.rows; row_block += kRowBlockSize) {
    for (int64_t next_column = 0; next_column < tile.columns; next_column += kSquareSize) {
      const int64_t column = std::min(next_column, tile.columns - kSquareSize);
      for (int64_t next_row = row_block; next_row < std::min(row_block + kRowBlockSize, tile.rows);
           next_row += kSquareSize) {
        const int64_t row = std::min(next_row, tile.rows - kSquareSize);
        std::array<VecOf<T>, kSquareSize> square;
#pragma GCC unroll 16
        for (int i = 0; i < kSquareSize; ++i) {
          const int64_t index = tile.offset + row + (column + i) * tile.column_stride;
          prefetch(to_uintptr(base) + (index + 2 * kSquareSize * tile.column_stride) * sizeof(StorageType));
          square[i] = load_as<T, StorageType>(base, index);
        }
        transpose<T>(square);
#pragma GCC unroll 16
        for (int i = 0; i < kSquareSize; ++i) FullVector{(row + i) * pitch + column}.store(square[i], out);
      }
    }
  }
}

template <class T, class StorageType>
bool widen_from(const std::byte* base, const StridedTile& tile, T* out, int64_t pitch) {
  if (tile.column_stride == 1) {
    widen_rows<T, StorageType>(base, tile, out, pitch);
    return true;
  }
  if (tile.row_stride != 1 || tile.rows < kLanesOf<T>) return false;
  widen_transposed<T, StorageType>(base, tile, out, pitch);
  return true;
}

template <class T>
bool widen_generic(const ElementBuffer& elements, const StridedTile& tile, T* out, int64_t pitch) {
  if (tile.columns < kLanesOf<T>) return false;
  const auto widen_stored = [&](auto storage_tag) HWY_ATTR {
    return widen_from<T, decltype(storage_tag)>(elements.base, tile, out, pitch);
  };
  if constexpr (sizeof(T) == 8) {
    if (elements.format == DType::i8) return widen_stored(int8_t{});
    if (elements.format == DType::u8) return widen_stored(uint8_t{});
    if (elements.format == DType::i64) return widen_stored(int64_t{});
  }
  if constexpr (std::is_integral_v<T>) {
    return elements.format == DType::f64 && !elements.is_uint64 && widen_stored(double{});
  } else {
    return dispatch_float_format(elements.format, widen_stored);
  }
}

#endif

template <class T>
void repeat_generic(T* out, int64_t rows, int64_t columns, int64_t pitch) {
  for (int64_t row = 0; row < rows; ++row, out += pitch) {
    const VecOf<T> value = hn::Set(hn::ScalableTag<T>(), *out);
    for_each_vector<T>(columns, [&](auto chunk) HWY_ATTR { chunk.store(value, out); });
  }
}

// Highway exports plain functions only.
bool widen_doubles(const ElementBuffer& elements, const StridedTile& tile, double* out, int64_t pitch) {
  return widen_generic(elements, tile, out, pitch);
}
bool widen_floats(const ElementBuffer& elements, const StridedTile& tile, float* out, int64_t pitch) {
  return widen_generic(elements, tile, out, pitch);
}
bool widen_ints(const ElementBuffer& elements, const StridedTile& tile, int64_t* out, int64_t pitch) {
  return widen_generic(elements, tile, out, pitch);
}
void repeat_doubles(double* out, int64_t rows, int64_t columns, int64_t pitch) {
  repeat_generic(out, rows, columns, pitch);
}
void repeat_floats(float* out, int64_t rows, int64_t columns, int64_t pitch) {
  repeat_generic(out, rows, columns, pitch);
}
void repeat_ints(int64_t* out, int64_t rows, int64_t columns, int64_t pitch) {
  repeat_generic(out, rows, columns, pitch);
}

}  // namespace
}  // namespace tensorblame::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tensorblame::simd {

HWY_EXPORT(widen_doubles);
HWY_EXPORT(widen_floats);
HWY_EXPORT(widen_ints);
HWY_EXPORT(repeat_doubles);
HWY_EXPORT(repeat_floats);
HWY_EXPORT(repeat_ints);

bool widen_tile(const ElementBuffer& elements, const StridedTile& tile, double* out, int64_t pitch) {
  return HWY_DYNAMIC_DISPATCH(widen_doubles)(elements, tile, out, pitch);
}
bool widen_tile(const ElementBuffer& elements, const StridedTile& tile, float* out, int64_t pitch) {
  return HWY_DYNAMIC_DISPATCH(widen_floats)(elements, tile, out, pitch);
}
bool widen_tile(const ElementBuffer& elements, const StridedTile& tile, int64_t* out, int64_t pitch) {
  return HWY_DYNAMIC_DISPATCH(widen_ints)(elements, tile, out, pitch);
}
void repeat_first_column(double* out, int64_t rows, int64_t columns, int64_t pitch) {
  HWY_DYNAMIC_DISPATCH(repeat_doubles)(out, rows, columns, pitch);
}
void repeat_first_column(float* out, int64_t rows, int64_t columns, int64_t pitch) {
  HWY_DYNAMIC_DISPATCH(repeat_floats)(out, rows, columns, pitch);
}
void repeat_first_column(int64_t* out, int64_t rows, int64_t columns, int64_t pitch) {
  HWY_DYNAMIC_DISPATCH(repeat_ints)(out, rows, columns, pitch);
}

}  // namespace tensorblame::simd
#endif
