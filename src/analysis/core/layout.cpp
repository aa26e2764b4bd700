#include "analysis/core/layout.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "kernels/convert.h"
#include "kernels/elementwise.h"
#include "numerics/search_limits.h"

namespace tensorblame {

Tensor LayoutTransform::apply(const Tensor& tensor) const {
  Tensor source = slice ? tensor.slice(slice->axis, slice->start, slice->length) : tensor;
  if (scale != 1 || offset != 0) source = clamp(source, -HUGE_VAL, HUGE_VAL, scale, offset);
  if (interleaving_period != 0) {
    const int64_t run_count = source.count() / interleaving_period;
    const int64_t half_size = interleaving_period / 2;
    source = reshape(source, separates_halves ? Shape{run_count, half_size, 2} : Shape{run_count, 2, half_size});
    return reshape(source.swap_axes(1, 2), to);
  }
  if (axes.empty()) return source.shape() == to ? source : reshape(source, to);
  return reshape(reshape(source, remove_unit_axes(slice ? source.shape() : from)).permute(axes), to);
}

LayoutTransform LayoutTransform::inverse() const {
  LayoutTransform result{.from = to,
                         .to = from,
                         .axes = axes,
                         .scale = 1 / scale,
                         .offset = -offset / scale,
                         .interleaving_period = interleaving_period,
                         .separates_halves = !separates_halves};
  for (size_t axis = 0; axis < axes.size(); ++axis) result.axes[axes[axis]] = static_cast<int64_t>(axis);
  return result;
}

std::vector<LayoutTransform> enumerate_transpositions(const Shape& from, const Shape& to) {
  const Shape source = remove_unit_axes(from);
  const Shape target = remove_unit_axes(to);
  std::vector<LayoutTransform> layouts;
  if (source.size() > kMaxTransposedRank || !std::ranges::is_permutation(source, target)) return layouts;
  Shape axes(source.size());
  std::iota(axes.begin(), axes.end(), 0);
  while (std::next_permutation(axes.begin(), axes.end())) {
    if (std::ranges::equal(axes, target, {}, [&](int64_t axis) { return source[axis]; })) {
      layouts.push_back({.from = from, .to = to, .axes = axes});
    }
  }
  return layouts;
}

std::vector<LayoutTransform> enumerate_layouts(const Shape& from, const Shape& to) {
  std::vector<LayoutTransform> layouts = enumerate_transpositions(from, to);
  layouts.insert(layouts.begin(), {.from = from, .to = to});
  return layouts;
}

std::vector<LayoutTransform> enumerate_slice_layouts(const Shape& full_shape, const Shape& to) {
  const int64_t count = get_element_count(to);
  const int64_t slice_count =
      count > 0 && get_element_count(full_shape) % count == 0 ? get_element_count(full_shape) / count : 0;
  std::vector<LayoutTransform> layouts;
  for (int64_t axis = 0; axis < std::ssize(full_shape) && slice_count > 1 && slice_count <= kMaxLayoutSliceCount;
       ++axis) {
    if (full_shape[axis] % slice_count != 0) continue;
    Shape slice_shape = full_shape;
    slice_shape[axis] /= slice_count;
    for (const LayoutTransform& layout : enumerate_layouts(slice_shape, to)) {
      if (layout.axes.empty() && remove_unit_axes(slice_shape) != remove_unit_axes(to)) continue;
      for (int64_t start = 0; start < full_shape[axis]; start += slice_shape[axis])
        layouts.push_back({full_shape, to, layout.axes, LayoutTransform::AxisSlice{axis, start, slice_shape[axis]}});
    }
  }
  return layouts;
}

bool is_regrouping(const Shape& a, const Shape& b) {
  const auto compute_axis_boundaries = [](const Shape& shape) {
    Shape products = remove_unit_axes(shape);
    std::partial_sum(products.begin(), products.end(), products.begin(), std::multiplies<>());
    return products;
  };
  const Shape a_boundaries = compute_axis_boundaries(a);
  const Shape b_boundaries = compute_axis_boundaries(b);
  return get_element_count(a) == get_element_count(b) &&
         (std::ranges::includes(a_boundaries, b_boundaries) || std::ranges::includes(b_boundaries, a_boundaries));
}

}  // namespace tensorblame
