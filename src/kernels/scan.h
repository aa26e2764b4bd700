#pragma once

#include <vector>

#include "kernels/deferred.h"
#include "kernels/reader.h"
#include "kernels/streaming.h"
#include "support/fail.h"

namespace tensorblame {

// Returns a view that has the elements of `x` at the row-major positions [first, end). No other position may be read.
inline Tensor expand_segment(const Tensor& x, int64_t first, int64_t end) {
  if (!is_streamed(x) || !x.is_row_major()) return x;
  const Tensor segment = expand_rows(x.view_as({x.count()}), first, end - first);
  return segment.as_strided({x.count()}, {1}, segment.offset() - first);
}

// Accumulates a metric over two tensors with equal element counts, releasing mapped pages incrementally.
// `measure(reader_a, reader_b, first, count, total)` accumulates one block, and `merge(total, next_total)` combines two
// totals. The sequence of calls does not depend on the thread count.
template <class TotalType, class T = double, class MeasureFunction, class MergeFunction>
TotalType scan_tensor_pair(const Tensor& a, const Tensor& b, MeasureFunction measure, MergeFunction merge) {
  if (a.count() != b.count())
    fail("cannot compare shapes {} and {}: their element counts differ", to_string(a.shape()), to_string(b.shape()));
  constexpr int64_t kSegmentSize = 256 * kGrainSize;
  TotalType total{};
  for (int64_t start = 0; start < a.count(); start += kSegmentSize) {
    const int64_t stop = std::min(start + kSegmentSize, a.count());
    const auto get_chunk_start = [&](int64_t chunk_index) { return std::min(start + chunk_index * kGrainSize, stop); };
    const Tensor segment_a = expand_segment(a, start, stop);
    const Tensor segment_b = expand_segment(b, start, stop);
    std::vector<TotalType> partial_totals(ceil_divide(stop - start, kGrainSize));
    parallel_for(std::ssize(partial_totals), 1, [&](int64_t begin, int64_t end) {
      Reader<T> reader_a(segment_a, get_chunk_start(end));
      Reader<T> reader_b(segment_b, get_chunk_start(end));
      for_each_block(get_chunk_start(begin), get_chunk_start(end), [&](int64_t first, int64_t count) {
        measure(reader_a, reader_b, first, count, partial_totals[(first - start) / kGrainSize]);
      });
    });
    for (const TotalType& partial_total : partial_totals) merge(total, partial_total);
    for (const Tensor* tensor : {&a, &b}) release_pages(*tensor, start, stop);
  }
  return total;
}

}  // namespace tensorblame
