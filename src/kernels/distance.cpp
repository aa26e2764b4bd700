#include "kernels/distance.h"

#include <algorithm>
#include <atomic>
#include <cmath>
#include <cstring>
#include <utility>

#include "kernels/memory_order.h"
#include "kernels/scan.h"
#include "kernels/simd/comparison.h"

namespace tensorblame {
namespace {

// No result depends on the element order, so two views of the same shape are read in the memory order of `a`.
std::pair<Tensor, Tensor> permute_to_memory_order(const Tensor& a, const Tensor& b) {
  if (a.shape() != b.shape() || a.is_row_major() || b.is_row_major()) return {a, b};
  const Shape order = get_memory_order(a);
  return {a.permute(order), b.permute(order)};
}

// Calls `measure(block of a, block of b, count)` for each block and accumulates the results with `merge`.
template <class TotalType, class MeasureFunction, class MergeFunction>
TotalType reduce_block_pairs(const Tensor& a, const Tensor& b, MeasureFunction measure, MergeFunction merge) {
  const auto [first_tensor, second_tensor] = permute_to_memory_order(a, b);
  const auto add_block = [&](auto& reader_a, auto& reader_b, int64_t first, int64_t count, TotalType& total) {
    merge(total, measure(reader_a.view(first, count), reader_b.view(first, count), count));
  };
  return scan_tensor_pair<TotalType>(first_tensor, second_tensor, add_block, merge);
}

const std::byte* get_element_address(const Tensor& tensor, int64_t position) {
  return tensor.buffer()->data() + (tensor.offset() + position) * (get_dtype_info(tensor.storage()).bits / 8);
}

// `is_block_equal` compares values; it is skipped for blocks that are bytewise equal.
template <class T, class BlockPredicate>
bool are_all_blocks_equal(const Tensor& a, const Tensor& b, BlockPredicate is_block_equal) {
  const int64_t element_bytes = get_dtype_info(a.storage()).bits / 8;
  const bool are_stored = !is_streamed(a) && !is_streamed(b);
  const bool has_same_layout = are_stored && ElementBuffer(a).format == ElementBuffer(b).format && element_bytes > 0 &&
                               a.is_row_major() && b.is_row_major();
  if (has_same_layout && get_element_address(a, 0) == get_element_address(b, 0)) return true;
  std::atomic<bool> is_equal = true;
  const auto compare_block = [&](Reader<T>& reader_a, Reader<T>& reader_b, int64_t first, int64_t count,
                                 auto&&... /*total*/) {
    if (!is_equal || (has_same_layout && std::memcmp(get_element_address(a, first), get_element_address(b, first),
                                                     count * element_bytes) == 0))
      return;
    if (!is_block_equal(reader_a.view(first, count), reader_b.view(first, count), count)) is_equal = false;
  };
  // Most unequal tensors differ in their first elements.
  const int64_t prefix_count = are_stored ? std::min<int64_t>(a.count(), 64) : 0;
  if (are_stored) {
    Reader<T> prefix_reader_a(a, prefix_count);
    Reader<T> prefix_reader_b(b, prefix_count);
    compare_block(prefix_reader_a, prefix_reader_b, 0, prefix_count);
  }
  if (is_equal && prefix_count < a.count())
    scan_tensor_pair<char, T>(a, b, compare_block, [](char /*total*/, char /*part*/) {});
  return is_equal;
}

bool has_equal_floats(const float* a, const float* b, int64_t count) {
  return std::memcmp(a, b, count * sizeof(float)) == 0 ||
         std::equal(a, a + count, b, [](float x, float y) { return x == y || (std::isnan(x) && std::isnan(y)); });
}

bool is_stored_as_narrow_float(const Tensor& tensor) {
  return is_float(tensor.storage()) && tensor.storage() != DType::f64;
}

}  // namespace

Distance compute_scaled_distance(const Tensor& expected, const Tensor& actual, double typical_magnitude) {
  const auto errors = reduce_block_pairs<simd::ScaledErrors>(
      expected, actual, [&](auto... block) { return simd::compute_scaled_errors(block..., typical_magnitude); },
      [](simd::ScaledErrors& total, const simd::ScaledErrors& part) {
        total.squares += part.squares;
        total.max = std::max(total.max, part.max);
      });
  return {std::sqrt(errors.squares / static_cast<double>(std::max<int64_t>(expected.count(), 1))), errors.max};
}

bool has_equal_values(const Tensor& a, const Tensor& b) {
  if (a.count() != b.count() || a.count() == 0) return a.count() == b.count();
  const auto [first, second] = permute_to_memory_order(a, b);
  if (is_stored_as_narrow_float(a) && is_stored_as_narrow_float(b))
    return are_all_blocks_equal<float>(first, second, has_equal_floats);
  if (!is_integer_tensor(a) || !is_integer_tensor(b))
    return are_all_blocks_equal<double>(first, second, simd::has_equal_values);
  const bool has_same_signedness = (a.type() == DType::u64) == (b.type() == DType::u64);
  return are_all_blocks_equal<int64_t>(first, second, [&](const int64_t* u, const int64_t* v, int64_t count) {
    return std::equal(u, u + count, v) && (has_same_signedness || *std::min_element(u, u + count) >= 0);
  });
}

EncodingStatistics check_encoding(const Tensor& original_tensor, const Tensor& encoded_tensor, DType format) {
  return reduce_block_pairs<EncodingStatistics>(
      original_tensor, encoded_tensor, [&](auto... block) { return simd::check_encoding(block..., format); },
      [](EncodingStatistics& total, const EncodingStatistics& part) {
        total.inaccurate_count += part.inaccurate_count;
        total.saturated_count += part.saturated_count;
        total.value_square_sum += part.value_square_sum;
        total.error_square_sum += part.error_square_sum;
      });
}

}  // namespace tensorblame
