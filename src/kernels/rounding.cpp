#include "kernels/rounding.h"

#include <algorithm>
#include <cmath>
#include <vector>

#include "kernels/convert.h"
#include "kernels/deferred.h"
#include "kernels/elementwise.h"
#include "kernels/reader.h"
#include "kernels/simd/round.h"
#include "kernels/streaming.h"

namespace tensorblame {
namespace {

// Returns `tensor` if it exclusively owns a writable row-major buffer, otherwise a new tensor.
template <class T>
Tensor reuse_or_allocate(const Tensor& tensor, DType type) {
  const bool is_exclusively_owned = tensor.buffer().use_count() == 1 && tensor.buffer()->is_writable();
  if (is_exclusively_owned && is_array_of<T>(tensor) && tensor.is_row_major()) return tensor.with_type(type);
  return Tensor::allocate(type, tensor.shape());
}

void merge_rounding_statistics(RoundingStatistics& total, const RoundingStatistics& part) {
  total.overflow_count += part.overflow_count;
  total.underflow_count += part.underflow_count;
  total.max_abs_value = std::max(total.max_abs_value, part.max_abs_value);
  total.value_square_sum += part.value_square_sum;
  total.error_square_sum += part.error_square_sum;
}

RoundingStatistics sum_rounding_statistics(const std::vector<RoundingStatistics>& block_statistics) {
  RoundingStatistics total;
  for (const RoundingStatistics& part : block_statistics) merge_rounding_statistics(total, part);
  return total;
}

// Rounds the elements of `flat` from `first` into `out`. Writes one entry per block to `block_statistics`, if not null.
void round_range(const Tensor& flat, int64_t first, std::span<double> out, DType type, const RoundingOptions& rounding,
                 RoundingStatistics* block_statistics) {
  const Tensor part = expand_rows(flat, first, std::ssize(out));
  Reader<double> reader(part, part.count());
  for_each_block(0, part.count(), [&](int64_t start, int64_t count) {
    const RoundingStatistics statistics =
        simd::round_block(reader.view(start, count), count, type, rounding, &out[start]);
    if (block_statistics != nullptr) block_statistics[start / kBlockSize] = statistics;
  });
}

// The result is also deferred. Computing `statistics` requires a separate pass, whose rounded values are discarded.
Tensor round_unexpanded(const Tensor& tensor, DType type, const RoundingOptions& rounding,
                        RoundingStatistics* statistics) {
  constexpr int64_t kChunkSize = 64 * kBlockSize;
  const Tensor flat = tensor.view_as({tensor.count()});
  if (statistics != nullptr) {
    std::vector<RoundingStatistics> block_statistics(ceil_divide(flat.count(), kBlockSize));
    parallel_for(ceil_divide(flat.count(), kChunkSize), 1, [&](int64_t begin, int64_t end) {
      const Tensor scratch = Tensor::allocate(DType::f64, {kChunkSize});
      for (int64_t first = begin * kChunkSize; first < std::min(end * kChunkSize, flat.count()); first += kChunkSize) {
        const std::span out(scratch.mutable_data<double>(), std::min(kChunkSize, flat.count() - first));
        round_range(flat, first, out, type, rounding, &block_statistics[first / kBlockSize]);
      }
    });
    *statistics = sum_rounding_statistics(block_statistics);
  }
  const auto fill = [=](int64_t first, int64_t count, std::byte* out) {
    round_range(flat, first, {reinterpret_cast<double*>(out), static_cast<size_t>(count)}, type, rounding, nullptr);
  };
  const int64_t row_length = tensor.rank() > 0 ? tensor.count() / tensor.size(0) : 1;
  return make_deferred_tensor(fill, DType::f64, tensor.shape(), row_length <= kChunkSize ? row_length : 1, {tensor})
      .with_type(type);
}

Tensor round_streamed(const Tensor& tensor, DType type, const RoundingOptions& rounding,
                      RoundingStatistics* statistics) {
  if (statistics != nullptr) {
    *statistics = {};
    visit_row_blocks(tensor.shape(), [&](int64_t first_row, int64_t row_count) {
      RoundingStatistics block_statistics;
      round_to(read_rows(tensor, first_row, row_count), type, rounding, &block_statistics);
      merge_rounding_statistics(*statistics, block_statistics);
    });
  }
  return stream_function({tensor}, [=](auto blocks) { return round_to(blocks[0], type, rounding); });
}

}  // namespace

double round_to(double value, DType type, const RoundingOptions& rounding) {
  simd::round_block(&value, 1, type, rounding, &value);
  return value;
}

double get_level_spacing(double value, DType type) {
  if (!is_float(type) || !std::isfinite(value)) return 1;
  return std::ldexp(2 * get_unit_roundoff(type), std::max<int>(std::ilogb(value), get_dtype_info(type).min_exponent));
}

// NOLINTNEXTLINE(performance-unnecessary-value-param): ownership transfer enables in-place rounding
Tensor round_to(Tensor tensor, DType type, const RoundingOptions& rounding, RoundingStatistics* statistics) {
  if (type == DType::f64 && statistics == nullptr && !rounding.saturate) return as_floats(tensor).with_type(type);
  if (should_stream({&tensor})) return round_streamed(tensor, type, rounding, statistics);
  if (is_unexpanded(tensor) && tensor.is_row_major() && tensor.count() > 0)
    return round_unexpanded(tensor, type, rounding, statistics);
  Tensor result = reuse_or_allocate<double>(tensor, type);
  auto* out = result.mutable_data<double>();
  std::vector<RoundingStatistics> block_statistics(ceil_divide(tensor.count(), kBlockSize));
  parallel_for_blocks(tensor.count(), [&](int64_t begin, int64_t end) {
    Reader<double> reader(tensor, end);
    for_each_block(begin, end, [&](int64_t first, int64_t count) {
      block_statistics[first / kBlockSize] =
          simd::round_block(reader.view(first, count), count, type, rounding, out + first);
    });
  });
  if (statistics != nullptr) *statistics = sum_rounding_statistics(block_statistics);
  return result;
}

Tensor wrap_to(Tensor tensor, DType type) {
  if (tensor.count() > 1 && StridedLayout(tensor).is_constant()) {
    return wrap_to(tensor.as_strided({}, {}, tensor.offset()), type).broadcast_to(tensor.shape());
  }
  if (should_stream({&tensor})) return stream_function({tensor}, [=](auto blocks) { return wrap_to(blocks[0], type); });
  if (type == DType::boolean && is_float(tensor.storage())) return apply(BinaryOp::logical_or, tensor, tensor);
  tensor = tensor.with_type(type);
  if (get_dtype_info(type).bits == 64) return as_ints(tensor);
  Tensor result = reuse_or_allocate<int64_t>(tensor, type);
  parallel_for_blocks(tensor.count(), [&](int64_t begin, int64_t end) {
    Reader<int64_t> reader(tensor, end);
    for_each_block(begin, end, [&](int64_t first, int64_t count) {
      simd::wrap_block(reader.view(first, count), count, type, result.mutable_data<int64_t>() + first);
    });
  });
  return result;
}

}  // namespace tensorblame
