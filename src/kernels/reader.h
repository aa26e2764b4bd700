#pragma once

#include <algorithm>
#include <array>
#include <memory>
#include <type_traits>

#include "kernels/elements.h"
#include "kernels/parallel.h"
#include "tensor/tensor.h"

// Blockwise traversal of tensors of any storage type and strides.
namespace tensorblame {

// Elements per block: the blocks of several operands fit in the L1 cache together.
inline constexpr int64_t kBlockSize = 1024;
// Minimum number of low-cost element operations that justifies scheduling another thread.
inline constexpr int64_t kGrainSize = 16 * kBlockSize;

inline int64_t ceil_divide(int64_t count, int64_t divisor) { return (count + divisor - 1) / divisor; }

// Maps row-major positions of a view to buffer offsets. Adjacent axes with compatible strides are coalesced.
class StridedLayout {
 public:
  explicit StridedLayout(const Tensor& tensor);

  // Returns the buffer offset of the element at row-major `position`.
  int64_t get_offset(int64_t position) const;
  // Returns the largest tile of at most `count` consecutive elements that starts at position `first`.
  StridedTile get_tile_at(int64_t first, int64_t count) const;

  bool is_dense() const { return rank_ <= 1 && (rank_ == 0 || strides_[0] == 1); }
  bool is_constant() const { return rank_ <= 1 && strides_[0] == 0; }
  bool is_transposed() const { return strides_[1] == 1 && strides_[0] != 0 && strides_[0] != 1; }
  int64_t row_length() const { return sizes_[0]; }

 private:
  int rank_ = 0;
  int64_t offset_;
  std::array<int64_t, kMaxRank> sizes_;  // innermost first; the first two entries are always initialised
  std::array<int64_t, kMaxRank> strides_;
};

// Returns whether the storage is an aligned array of T, which is double, float or int64_t.
template <class T>
bool is_array_of(const Tensor& tensor) {
  return tensor.storage() == (std::is_integral_v<T> ? DType::i64
                              : sizeof(T) == 4      ? DType::f32
                                                    : DType::f64) &&
         reinterpret_cast<uintptr_t>(tensor.buffer()->data()) % sizeof(T) == 0;
}

// Reads the elements of a tensor as T (double, float or int64_t) by row-major position. Each thread needs its own
// instance.
template <class T>
class Reader {
 public:
  // Reads ahead, but not beyond position `end`. `tensor` must outlive the reader.
  Reader(const Tensor& tensor, int64_t end);

  // Returns a pointer into the tensor if possible, otherwise to a copy that is valid until the next call.
  const T* view(int64_t first, int64_t count);
  void copy(int64_t first, int64_t count, T* out) const;

 private:
  void refill_cache(int64_t first, int64_t count);

  ElementBuffer elements_;
  StridedLayout layout_;
  bool is_array_;
  int64_t end_;
  int64_t cache_first_ = 0;
  int64_t cache_count_ = 0;
  int64_t capacity_ = kBlockSize;
  std::shared_ptr<Buffer> heap_cache_;
  alignas(64) std::array<T, kBlockSize> inline_cache_;
  T* cache_ = inline_cache_.data();
};

// Calls visit(first, count) on the blocks of [begin, end), in order.
template <class Visitor>
void for_each_block(int64_t begin, int64_t end, Visitor visit) {
  for (int64_t first = begin; first < end; first += kBlockSize) visit(first, std::min(kBlockSize, end - first));
}

// Runs `parallel_for` over `count` elements, split at multiples of `kBlockSize`.
template <class RangeFunction>
void parallel_for_blocks(int64_t count, RangeFunction body, int64_t grain_size = kGrainSize) {
  parallel_for(ceil_divide(count, kBlockSize), grain_size / kBlockSize, [&body, count](int64_t begin, int64_t end) {
    body(begin * kBlockSize, std::min(end * kBlockSize, count));
  });
}

// Allocates an uninitialised wide tensor with storage T, regardless of `type`.
template <class T>
Tensor allocate_as(DType type, Shape shape) {
  constexpr bool kIsFloat = std::is_floating_point_v<T>;
  if (is_float(type) == kIsFloat) return Tensor::allocate(type, std::move(shape));
  return Tensor::allocate(kIsFloat ? DType::f64 : DType::i64, std::move(shape)).with_type(type);
}

// Releases the mapped pages of positions [begin, end) after a sequential read. For a view that is not row-major, all
// pages are released when `end` reaches its element count.
void release_pages(const Tensor& tensor, int64_t begin, int64_t end);

}  // namespace tensorblame
