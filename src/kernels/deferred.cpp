#include "kernels/deferred.h"

#include <algorithm>
#include <atomic>
#include <cstring>
#include <memory>
#include <utility>

#include "kernels/convert.h"
#include "kernels/reader.h"
#include "kernels/tensor_manipulation.h"

namespace tensorblame {
namespace {

constexpr int64_t kExpansionChunkSize = int64_t{1} << 15;  // elements; several float64 copies fit in the L2 cache

int64_t get_element_size(DType storage) { return get_dtype_info(storage).bits / 8; }

struct Expansion {
  void operator()(size_t offset, std::span<std::byte> out) const {
    const int64_t first = static_cast<int64_t>(offset) / element_size;
    const int64_t end = first + std::ssize(out) / element_size;
    const int64_t low = first / granularity * granularity;
    const int64_t high = std::min(ceil_divide(end, granularity) * granularity, total_count);
    const int64_t chunk_size = ceil_divide(kExpansionChunkSize, granularity) * granularity;
    const auto fill_chunks = [&](int64_t from, int64_t to) {
      for (int64_t start = low + from * chunk_size; start < std::min(low + to * chunk_size, high);
           start += chunk_size) {
        fill_clipped_range(start, std::min(start + chunk_size, high), first, out);
      }
    };
    parallel_for(ceil_divide(high - low, chunk_size), 1, fill_chunks);
    constexpr int64_t kPageReleaseInterval = int64_t{1} << 22;
    const int64_t previous_count = expanded_count->fetch_add(end - first);
    if (end < total_count &&
        previous_count / kPageReleaseInterval == (previous_count + end - first) / kPageReleaseInterval)
      return;
    for (const Tensor& source : sources) source.buffer()->release_pages();
  }

  // `out` starts at element `first` and may clip [start, stop) at either end.
  void fill_clipped_range(int64_t start, int64_t stop, int64_t first, std::span<std::byte> out) const {
    const int64_t from = std::max(start, first);
    const int64_t to = std::min(stop, first + std::ssize(out) / element_size);
    if (from == start && to == stop) return fill(start, stop - start, &out[(start - first) * element_size]);
    const auto chunk_buffer = Buffer::allocate((stop - start) * element_size);
    fill(start, stop - start, chunk_buffer->data());
    std::memcpy(&out[(from - first) * element_size], chunk_buffer->data() + (from - start) * element_size,
                (to - from) * element_size);
  }

  FillFunction fill;
  int64_t element_size;
  int64_t total_count;
  int64_t granularity;
  std::vector<Tensor> sources;
  std::shared_ptr<std::atomic<int64_t>> expanded_count = std::make_shared<std::atomic<int64_t>>(0);  // elements
};

// Returns the minimum and maximum buffer offsets of the elements of `view`.
std::pair<int64_t, int64_t> get_offset_range(const Tensor& view) {
  std::pair extent(view.offset(), view.offset());
  for (int axis = 0; axis < view.rank(); ++axis) {
    const int64_t axis_extent = (view.size(axis) - 1) * view.strides()[axis];
    (axis_extent < 0 ? extent.first : extent.second) += axis_extent;
  }
  return extent;
}

// The summation order of a matmul depends on whether the channel count is a multiple of `kChannelGroupSize`, and on
// whether it is at most 2. Each panel matches the full weight in both properties.
int64_t get_next_panel_width(int64_t remaining, int64_t target_width) {
  constexpr int64_t kChannelGroupSize = 16;
  const int64_t width = ceil_divide(std::max(target_width, kChannelGroupSize), kChannelGroupSize) * kChannelGroupSize;
  if (remaining < width + width / 2) return remaining;
  if (remaining % kChannelGroupSize == 0) return width;
  return width + (remaining % kChannelGroupSize == 1 ? 2 : 1);
}

}  // namespace

Tensor make_deferred_tensor(FillFunction fill, DType storage, const Shape& shape, int64_t granularity,
                            std::vector<Tensor> sources) {
  std::erase_if(sources, [](const Tensor& source) { return !source; });
  const int64_t total_count = get_element_count(shape);
  const int64_t element_size = get_element_size(storage);
  Expansion expansion{std::move(fill), element_size, total_count, std::max<int64_t>(granularity, 1),
                      std::move(sources)};
  if (total_count > kMaxEagerElementCount)
    return {storage, shape, Buffer::make_deferred(total_count * element_size, std::move(expansion))};
  const auto buffer = Buffer::allocate(total_count * element_size);
  expansion(0, {buffer->data(), buffer->size()});
  return {storage, shape, buffer};
}

Tensor make_deferred_tensor_by_rows(const std::function<Tensor(int64_t, int64_t)>& compute_rows, int64_t row_count,
                                    std::vector<Tensor> sources) {
  const auto is_large = [](const Tensor& source) { return source.count() > kMaxEagerElementCount / 4; };
  if (row_count < 2 || std::ranges::none_of(sources, is_large)) return compute_rows(0, row_count);
  const Tensor row = compute_rows(0, 1);
  if (row.count() <= kMaxEagerElementCount / row_count) return compute_rows(0, row_count);
  Shape shape = row.shape();
  shape.front() *= row_count;
  const DType storage = get_element_size(row.storage()) > 0 ? row.storage() : as_wide(row).storage();
  const auto fill = [compute_rows, storage, granularity = row.count()](int64_t first, int64_t count, std::byte* out) {
    const Tensor part = encode_tensor(compute_rows(first / granularity, count / granularity), storage);
    std::memcpy(out, part.buffer()->data(), count * get_element_size(storage));
  };
  return make_deferred_tensor(fill, storage, shape, row.count(), std::move(sources)).with_type(row.type());
}

Tensor expand_view(const Tensor& view) {
  if (!is_unexpanded(view)) return view;
  if (view.count() == 0) return allocate_like(view, view.shape());
  const auto [low, high] = get_offset_range(view);
  const int64_t element_size = get_element_size(view.storage());
  const int64_t count = high - low + 1;
  const Tensor part(view.storage(), {count}, view.buffer()->expand_range(low * element_size, count * element_size));
  return part.as_strided(view.shape(), view.strides(), view.offset() - low).with_type(view.type());
}

bool is_expandable_by_panels(const Tensor& weight, int64_t axis) {
  if (!is_unexpanded(weight) || weight.count() == 0) return false;
  const auto [low, high] = get_offset_range(weight.slice(axis, 0, 1));
  return high - low < weight.strides()[normalise_axis(axis, weight.rank())];
}

Tensor compute_by_panels(const Tensor& weight, int64_t axis, int64_t reuse_count, int64_t result_axis,
                         const std::function<Tensor(const Tensor&, int64_t)>& compute) {
  // The other operand is widened once per panel, so a larger `reuse_count` selects fewer, wider panels.
  constexpr int64_t kCachedPanelElementCount = int64_t{1} << 18;

  constexpr int64_t kMaxPanelChannelCount = 1024;
  const int64_t channel_count = weight.size(axis);
  const int64_t target_width =
      std::max(kCachedPanelElementCount / (weight.count() / channel_count),
               std::min(8 * std::min(reuse_count, kMaxPanelChannelCount), kMaxPanelChannelCount));
  Tensor result;
  for (int64_t first = 0; first < channel_count;) {
    const int64_t count = get_next_panel_width(channel_count - first, target_width);
    Tensor part = compute(expand_view(weight.slice(axis, first, count)), first);
    if (count == channel_count) return part;
    if (!result) {
      Shape shape = part.shape();
      shape[normalise_axis(result_axis, part.rank())] = channel_count;
      result = allocate_like(part, std::move(shape));
    }
    copy_into(result.slice(result_axis, first, count), part);
    first += count;
  }
  return result;
}

}  // namespace tensorblame
