#pragma once

#include <cstddef>
#include <cstdint>

namespace tensorblame::simd {

inline constexpr int64_t kStripRows = 6;
// The rows of `right` must be readable up to the next multiple of this many columns.
inline constexpr int64_t kColumnAlignment = 16;

template <class T>
struct Rows {
  T* first;
  int64_t pitch;

  T* operator[](int64_t row) const { return first + row * pitch; }
};

// Up to `kStripRows` rows of a matmul: out = addend + left * right, computed and accumulated in T.
template <class T>
struct Strip {
  int64_t rows;
  int64_t depth;
  int64_t columns;
  Rows<const T> left;
  Rows<const T> right;
  Rows<const double> addend;  // may alias `out`
  Rows<double> out;
  // The memory that the next strip reads, to be prefetched during this strip.
  Rows<const std::byte> prefetch_rows;
  int64_t prefetch_row_count;
  int64_t prefetch_byte_count;
};

void multiply(const Strip<double>& strip);
void multiply(const Strip<float>& strip);
// See Accumulator::f16.
void multiply_in_fp16(const Strip<float>& strip, bool limit_range);

}  // namespace tensorblame::simd
