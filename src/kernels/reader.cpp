#include "kernels/reader.h"

namespace tensorblame {
namespace {

void release_elements(const Tensor& tensor, int64_t first, int64_t count) {
  const int bits = get_dtype_info(tensor.storage()).bits;
  tensor.buffer()->release_pages(first * bits / 8, count * bits / 8);
}

}  // namespace

// NOLINTNEXTLINE(cppcoreguidelines-pro-type-member-init): clearing every axis would slow tiny tensors
StridedLayout::StridedLayout(const Tensor& tensor) : offset_(tensor.offset()) {
  sizes_[0] = sizes_[1] = 1;
  strides_[0] = strides_[1] = 0;
  if (tensor.count() == 0) return;
  for (int axis = tensor.rank() - 1; axis >= 0; --axis) {
    const int64_t size = tensor.shape()[axis];
    const int64_t stride = tensor.strides()[axis];
    if (size == 1) continue;
    if (rank_ > 0 && stride == sizes_[rank_ - 1] * strides_[rank_ - 1]) {
      sizes_[rank_ - 1] *= size;
    } else {
      sizes_[rank_] = size;
      strides_[rank_++] = stride;
    }
  }
}

int64_t StridedLayout::get_offset(int64_t position) const {
  int64_t offset = offset_;
  int axis = 0;
  for (; axis + 1 < rank_; ++axis) {
    offset += position % sizes_[axis] * strides_[axis];
    position /= sizes_[axis];
  }
  return offset + position * strides_[axis];
}

StridedTile StridedLayout::get_tile_at(int64_t first, int64_t count) const {
  const int64_t column = first % sizes_[0];
  const int64_t columns = std::min(count, sizes_[0] - column);
  const int64_t rows = column > 0 ? 1 : std::min(count / columns, sizes_[1] - first / sizes_[0] % sizes_[1]);
  return {get_offset(first), rows, strides_[1], columns, strides_[0]};
}

template <class T>
Reader<T>::Reader(const Tensor& tensor, int64_t end)  // NOLINT(cppcoreguidelines-pro-type-member-init): scratch
    : elements_(tensor), layout_(tensor), is_array_(is_array_of<T>(tensor)), end_(end) {}

template <class T>
const T* Reader<T>::view(int64_t first, int64_t count) {
  const auto* array = reinterpret_cast<const T*>(elements_.base);
  if (is_array_ && layout_.is_dense()) return array + layout_.get_offset(first);
  if (layout_.is_constant()) first = 0;
  if (first < cache_first_ || first + count > cache_first_ + cache_count_) {
    if (is_array_ && count > 0) {
      const StridedTile tile = layout_.get_tile_at(first, count);
      if (tile.column_stride == 1 && tile.columns == count) return array + tile.offset;
    }
    refill_cache(first, count);
  }
  return cache_ + (first - cache_first_);
}

template <class T>
void Reader<T>::refill_cache(int64_t first, int64_t count) {
  // A transposed view is read efficiently only in chunks of many complete rows.
  constexpr int64_t kReadAheadRowCount = 32;
  constexpr int64_t kMaxReadAheadRowLength = int64_t{1} << 16;
  const int64_t row_length = layout_.row_length();
  cache_first_ = first;
  int64_t read_ahead_count = kBlockSize;
  if (layout_.is_transposed() && row_length <= kMaxReadAheadRowLength) {
    cache_first_ -= first % row_length;
    read_ahead_count = std::max(kReadAheadRowCount, 4 * kBlockSize / row_length) * row_length;
  }
  cache_count_ = std::max(first + count, std::min(cache_first_ + read_ahead_count, end_)) - cache_first_;
  if (cache_count_ > capacity_) {
    capacity_ = cache_count_;
    heap_cache_ = Buffer::allocate(capacity_ * sizeof(T));
    cache_ = reinterpret_cast<T*>(heap_cache_->data());
  }
  copy(cache_first_, cache_count_, cache_);
}

template <class T>
void Reader<T>::copy(int64_t first, int64_t count, T* out) const {
  for (int64_t copied_count = 0; copied_count < count;) {
    const StridedTile tile = layout_.get_tile_at(first + copied_count, count - copied_count);
    widen_tile(elements_, tile, out + copied_count, tile.columns);
    copied_count += tile.rows * tile.columns;
  }
}

template class Reader<double>;
template class Reader<float>;
template class Reader<int64_t>;

void release_pages(const Tensor& tensor, int64_t begin, int64_t end) {
  if (!tensor.buffer()->is_mapped() || begin == end) return;
  if (tensor.is_row_major()) return release_elements(tensor, tensor.offset() + begin, end - begin);
  if (end < tensor.count()) return;
  int64_t min_offset = tensor.offset();
  int64_t max_offset = tensor.offset();
  for (int axis = 0; axis < tensor.rank(); ++axis) {
    const int64_t axis_extent = (tensor.shape()[axis] - 1) * tensor.strides()[axis];
    (axis_extent < 0 ? min_offset : max_offset) += axis_extent;
  }
  release_elements(tensor, min_offset, max_offset - min_offset + 1);
}

}  // namespace tensorblame
