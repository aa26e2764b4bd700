#pragma once

#include <algorithm>
#include <functional>
#include <numeric>
#include <utility>

#include "tensor/tensor.h"

namespace tensorblame {

// Returns the axes of `x` sorted by descending stride.
inline Shape get_memory_order(const Tensor& x) {
  Shape order(x.rank());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, std::greater<>(), [&](int64_t axis) { return x.strides()[axis]; });
  return order;
}

// Above this element count a tensor exceeds the caches, and transposing it costs more than most operators.
inline constexpr int64_t kLargeTransposeElementCount = int64_t{1} << 20;

inline bool is_large_and_transposed(const Tensor& x) {
  return x.count() >= kLargeTransposeElementCount && !x.is_row_major() && x.permute(get_memory_order(x)).is_row_major();
}

// Applies the elementwise function `map` to `x` permuted into memory order. The result has the memory layout of `x`.
template <class MapFunction>
Tensor map_in_memory_order(Tensor x, const MapFunction& map) {
  const Shape order = get_memory_order(x);
  Shape inverse_order(order.size());
  for (int axis = 0; axis < x.rank(); ++axis) inverse_order[order[axis]] = axis;
  x = x.permute(order);
  return map(std::move(x)).permute(inverse_order);
}

}  // namespace tensorblame
