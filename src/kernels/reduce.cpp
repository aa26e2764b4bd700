#include "kernels/reduce.h"

#include <cmath>
#include <functional>
#include <mutex>
#include <numeric>
#include <optional>
#include <utility>

#include "kernels/convert.h"
#include "kernels/elementwise.h"
#include "kernels/reader.h"
#include "kernels/simd/rows.h"
#include "kernels/streaming.h"

namespace tensorblame {
namespace {

double reduce_block(Reduction reduction, DType /*type*/, const double* x, int64_t count) {
  return simd::reduce(reduction, x, count);
}

int64_t get_integer_limit(DType type, bool is_upper_limit) {
  if (type == DType::i64) return is_upper_limit ? INT64_MAX : INT64_MIN;
  if (type == DType::u64) return is_upper_limit ? -1 : 0;
  return static_cast<int64_t>(is_upper_limit ? get_dtype_info(type).highest : get_dtype_info(type).lowest);
}

int64_t reduce_block(Reduction reduction, DType type, const int64_t* x, int64_t count) {
  if (reduction == Reduction::minimum || reduction == Reduction::maximum) {
    const bool is_minimum = reduction == Reduction::minimum;
    if (count == 0) return get_integer_limit(type, is_minimum);
    const int64_t sign_flip_mask = type == DType::u64 ? INT64_MIN : 0;
    const auto less = [sign_flip_mask](int64_t a, int64_t b) { return (a ^ sign_flip_mask) < (b ^ sign_flip_mask); };
    return is_minimum ? *std::min_element(x, x + count, less) : *std::max_element(x, x + count, less);
  }
  // Unsigned arithmetic wraps.
  return static_cast<int64_t>(reduction == Reduction::product
                                  ? std::accumulate(x, x + count, uint64_t{1}, std::multiplies<uint64_t>())
                                  : std::accumulate(x, x + count, uint64_t{0}, std::plus<uint64_t>()));
}

// Reduces each row of `length` elements. Long rows are split into fixed blocks, whose results are reduced recursively.
template <class T>
Tensor reduce_rows(Reduction reduction, const Tensor& x, int64_t row_count, int64_t length) {
  const int64_t block_count = std::max<int64_t>(ceil_divide(length, kBlockSize), 1);
  const auto get_block_start = [&](int64_t block_index) {
    return block_index / block_count * length + block_index % block_count * kBlockSize;
  };
  Tensor result = allocate_as<T>(x.type(), {row_count * block_count});
  parallel_for(
      result.count(), kGrainSize / std::clamp<int64_t>(length, 16, kBlockSize), [&](int64_t begin, int64_t end) {
        Reader<T> reader(x, get_block_start(end));
        for (int64_t block_index = begin, first = get_block_start(begin); block_index < end; ++block_index) {
          const int64_t count = block_count == 1 ? length : get_block_start(block_index + 1) - first;
          result.mutable_data<T>()[block_index] = reduce_block(reduction, x.type(), reader.view(first, count), count);
          first += count;
        }
      });
  return block_count == 1 ? result : reduce_rows<T>(reduction, result, row_count, block_count);
}

// Runs `parallel_for` over the elements of `x`, split at multiples of `length`.
template <class RangeFunction>
void parallel_for_rows(const Tensor& x, int64_t length, RangeFunction body) {
  if (x.count() == 0) return;
  parallel_for(x.count() / length, kGrainSize / 4 / length,
               [&](int64_t begin, int64_t end) { body(begin * length, end * length); });
}

Tensor map_rows(const Tensor& x, int64_t axis, void (*kernel)(const double*, int64_t, double*)) {
  if (normalise_axis(axis, x.rank()) != x.rank() - 1) {
    return map_rows(x.swap_axes(axis, -1), -1, kernel).swap_axes(axis, -1);
  }
  if (should_stream({&x})) return stream_function({x}, [=](auto blocks) { return map_rows(blocks[0], -1, kernel); });
  const int64_t length = x.size(-1);
  Tensor result = allocate_as<double>(x.type(), x.shape());
  parallel_for_rows(x, length, [&](int64_t begin, int64_t end) {
    Reader<double> reader(x, end);
    for (int64_t first = begin; first < end; first += length) {
      kernel(reader.view(first, length), length, result.mutable_data<double>() + first);
    }
  });
  return result;
}

// A reader whose `view` returns null if the tensor is empty.
class OptionalReader {
 public:
  OptionalReader(const Tensor& tensor, int64_t end) {
    if (tensor) reader_.emplace(tensor, end);
  }
  const double* view(int64_t first, int64_t count) { return reader_ ? reader_->view(first, count) : nullptr; }

 private:
  std::optional<Reader<double>> reader_;
};

}  // namespace

Tensor reduce(Reduction reduction, const Tensor& x, std::span<const int64_t> axes) {
  std::array<bool, kMaxRank> is_reduced{};
  for (const int64_t axis : axes) is_reduced[normalise_axis(axis, x.rank())] = true;
  // A mean of truncated integer means would differ from the mean of the elements.
  if (is_streamed(x) && is_reduced[x.rank() - 1] && (reduction != Reduction::mean || !is_integer_tensor(x))) {
    const auto reduce_block_rows = [&](int64_t first_row, int64_t row_count) {
      return reduce(reduction, read_rows(x, first_row, row_count), Shape{-1});
    };
    return reduce(reduction, collect_rows(x.shape(), reduce_block_rows), axes);
  }
  Shape shape = x.shape();
  int64_t length = 1;
  for (int axis = 0; axis < x.rank(); ++axis) {
    if (is_reduced[axis]) length *= std::exchange(shape[axis], 1);
  }
  Shape order(x.rank());
  std::iota(order.begin(), order.end(), 0);
  std::stable_partition(order.begin(), order.end(), [&](int64_t axis) { return !is_reduced[axis]; });

  const auto row_kernel = is_integer_tensor(x) ? reduce_rows<int64_t> : reduce_rows<double>;
  Tensor result = row_kernel(reduction, x.permute(order), get_element_count(shape), length).view_as(shape);
  if (reduction != Reduction::mean || (length == 0 && is_integer_tensor(x))) return result;
  return result / Tensor::scalar(static_cast<double>(length), DType::i64);
}

Tensor reduce_all(Reduction reduction, const Tensor& x) {
  Shape axes(x.rank());
  std::iota(axes.begin(), axes.end(), 0);
  return reduce(reduction, x, axes);
}

Tensor softmax(const Tensor& x, int64_t axis) { return map_rows(x, axis, simd::softmax); }
Tensor log_softmax(const Tensor& x, int64_t axis) { return map_rows(x, axis, simd::log_softmax); }

Tensor normalise(const Tensor& x, const NormalisationOptions& options) {
  std::mutex max_square_mutex;
  const int first_axis = options.first_axis == x.rank() ? x.rank() : normalise_axis(options.first_axis, x.rank());
  const int64_t length = get_element_count(std::span(x.shape()).subspan(first_axis));
  const Tensor scale = options.scale ? options.scale.broadcast_to(x.shape()) : Tensor();
  const Tensor bias = options.bias ? options.bias.broadcast_to(x.shape()) : Tensor();
  Tensor result = allocate_as<double>(x.type(), x.shape());
  parallel_for_rows(x, length, [&](int64_t begin, int64_t end) {
    Reader<double> values(x, end);
    OptionalReader scales(scale, end);
    OptionalReader biases(bias, end);
    const auto size = static_cast<double>(length);
    double max_deviation = 0;
    for (int64_t start = begin; start < end; start += length) {
      const double* row = values.view(start, length);
      const double mean = options.subtract_mean ? simd::reduce(Reduction::sum, row, length) / size : 0;
      const double factor = 1 / std::sqrt(simd::sum_squares(row, length, mean) / size + options.epsilon);
      if (options.max_square != nullptr && std::isfinite(mean) && factor > 0) {
        max_deviation = std::max({max_deviation, simd::reduce(Reduction::maximum, row, length) - mean,
                                  mean - simd::reduce(Reduction::minimum, row, length)});
      }
      for_each_block(start, start + length, [&](int64_t first, int64_t count) {
        simd::standardise(row + (first - start), count, mean, factor, scales.view(first, count),
                          biases.view(first, count), result.mutable_data<double>() + first);
      });
    }
    if (options.max_square == nullptr) return;
    const std::scoped_lock lock(max_square_mutex);
    *options.max_square = std::max(*options.max_square, max_deviation * max_deviation);
  });
  return result;
}

}  // namespace tensorblame
