#include "kernels/ordering.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <vector>

#include "kernels/convert.h"
#include "kernels/parallel.h"
#include "kernels/tensor_manipulation.h"
#include "support/fail.h"

namespace tensorblame {
namespace {

constexpr int64_t kLineGrainSize = 1 << 15;

// A strict order in which NaN sorts last.
template <class T>
bool is_less_nan_last(T a, T b) {
  return a < b || (std::isnan(b) && !std::isnan(a));
}

// Calls body(line, out) for each line of x along `axis`. Lines of the result have `length` elements of type Out.
template <class T, class Out, class LineFunction>
Tensor map_lines(const Tensor& x, int64_t axis, int64_t length, const LineFunction& body) {
  const Tensor lines = as_wide(move_axis(x, axis, -1));
  const int64_t size = lines.size(-1);
  Shape shape = lines.shape();
  shape.back() = length;
  const Tensor result = Tensor::allocate(std::is_integral_v<Out> ? DType::i64 : DType::f64, shape);
  if (result.count() > 0) {
    parallel_for(result.count() / length, kLineGrainSize / size + 1, [&](int64_t begin, int64_t end) {
      for (int64_t line = begin; line < end; ++line) {
        body(std::span(lines.data<T>() + line * size, size), result.mutable_data<Out>() + line * length);
      }
    });
  }
  return move_axis(result, -1, axis);
}

}  // namespace

Tensor find_extremum_index(const Tensor& x, int64_t axis, bool select_largest, bool select_last_index) {
  if (x.size(axis) == 0)
    fail("cannot compute argmax or argmin over empty axis {} of shape {}", axis, to_string(x.shape()));
  return dispatch_wide_type(x, [&]<class T>(T) {
    const auto is_more_extreme = [&](T a, T b) {
      return (select_largest ? a > b : a < b) || (std::isnan(a) && !std::isnan(b));
    };
    return map_lines<T, int64_t>(x, axis, 1, [&](std::span<const T> line, int64_t* out) {
      int64_t best_index = 0;
      for (int64_t index = 1; index < std::ssize(line); ++index) {
        if (select_last_index ? !is_more_extreme(line[best_index], line[index])
                              : is_more_extreme(line[index], line[best_index]))
          best_index = index;
      }
      *out = best_index;
    });
  });
}

Tensor find_top_k_indices(const Tensor& x, int64_t axis, int64_t k, bool select_largest) {
  if (k < 0 || k > x.size(axis)) fail("k={} is out of range for axis {} of shape {}", k, axis, to_string(x.shape()));
  return dispatch_wide_type(x, [&]<class T>(T) {
    return map_lines<T, int64_t>(x, axis, k, [&](std::span<const T> line, int64_t* out) {
      Shape order = make_axis_range(0, std::ssize(line));
      std::partial_sort(order.begin(), order.begin() + k, order.end(), [&](int64_t a, int64_t b) {
        if (is_less_nan_last(line[a], line[b])) return !select_largest;
        return is_less_nan_last(line[b], line[a]) ? select_largest : a < b;
      });
      std::copy_n(order.begin(), k, out);
    });
  });
}

UniqueResult find_unique_slices(const Tensor& x, int64_t axis, bool sort_slices) {
  const Tensor rows = as_wide(flatten(move_axis(x, axis, 0), 1));
  const int64_t width = rows.size(1);
  const auto is_row_less = [&](int64_t a, int64_t b) {
    return dispatch_wide_type(rows, [&]<class T>(T) {
      const auto get_row = [&](int64_t index) { return std::span(rows.data<T>() + index * width, width); };
      return std::ranges::lexicographical_compare(get_row(a), get_row(b), is_less_nan_last<T>);
    });
  };
  const Tensor indices = iota(rows.size(0));
  const std::span order(indices.mutable_data<int64_t>(), indices.count());
  std::ranges::stable_sort(order, is_row_less);

  std::vector<std::span<const int64_t>> groups;
  for (auto first = order.begin(); first != order.end();) {
    const auto end = std::upper_bound(first, order.end(), *first, is_row_less);
    groups.emplace_back(first, end);
    first = end;
  }
  if (!sort_slices) std::ranges::sort(groups, {}, [](std::span<const int64_t> group) { return group.front(); });

  UniqueResult result{.first_indices = Tensor::allocate(DType::i64, {std::ssize(groups)}),
                      .inverse = Tensor::allocate(DType::i64, {rows.size(0)}),
                      .counts = Tensor::allocate(DType::i64, {std::ssize(groups)})};
  for (int64_t group = 0; group < std::ssize(groups); ++group) {
    result.first_indices.mutable_data<int64_t>()[group] = groups[group].front();
    result.counts.mutable_data<int64_t>()[group] = std::ssize(groups[group]);
    for (const int64_t slice_index : groups[group]) result.inverse.mutable_data<int64_t>()[slice_index] = group;
  }
  return result;
}

Tensor accumulate_along_axis(CumulativeOp function, const Tensor& x, int64_t axis, bool exclusive, bool reverse) {
  if (reverse) return flip(accumulate_along_axis(function, flip(x, axis), axis, exclusive, false), axis);
  const Tensor totals = dispatch_wide_type(x, [&]<class T>(T) {
    // Unsigned arithmetic makes integer overflow wrap around.
    using WrappingAccumulator = std::conditional_t<std::is_integral_v<T>, uint64_t, T>;
    return map_lines<T, T>(x, axis, x.size(axis), [&](std::span<const T> line, T* out) {
      WrappingAccumulator total = function == CumulativeOp::sum ? 0 : 1;
      for (const T value : line) {
        const WrappingAccumulator previous_total = total;
        total = function == CumulativeOp::sum ? total + static_cast<WrappingAccumulator>(value)
                                              : total * static_cast<WrappingAccumulator>(value);
        *out++ = static_cast<T>(exclusive ? previous_total : total);
      }
    });
  });
  return totals.with_type(x.type());
}

}  // namespace tensorblame
