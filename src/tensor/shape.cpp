#include "tensor/shape.h"

#include <fmt/format.h>

#include <algorithm>

#include "support/fail.h"

namespace tensorblame {

int64_t get_element_count(std::span<const int64_t> shape) {
  if (shape.size() > kMaxRank) fail("a tensor has {} axes; the limit is {}", shape.size(), kMaxRank);
  int64_t nonzero_product = 1;  // strides use this product even if an axis is empty
  bool is_empty = false;
  for (const int64_t size : shape) {
    if (size < 0) fail("the shape {} has a negative size", to_string(shape));
    is_empty |= size == 0;
    if (__builtin_mul_overflow(nonzero_product, std::max<int64_t>(size, 1), &nonzero_product) ||
        nonzero_product > kMaxElements) {
      fail("the shape {} is past the limit of {} elements", to_string(shape), kMaxElements);
    }
  }
  return is_empty ? 0 : nonzero_product;
}

Shape get_row_major_strides(const Shape& shape) {
  Shape strides(shape.size());
  int64_t stride = 1;
  for (size_t axis = shape.size(); axis-- > 0;) {
    strides[axis] = stride;
    stride *= shape[axis];
  }
  return strides;
}

Shape broadcast_shapes(const Shape& a, const Shape& b) {
  const Shape& shorter = a.size() < b.size() ? a : b;
  Shape result = a.size() < b.size() ? b : a;
  const size_t leading_axis_count = result.size() - shorter.size();
  for (size_t axis = 0; axis < shorter.size(); ++axis) {
    int64_t& size = result[leading_axis_count + axis];
    if (size == 1) {
      size = shorter[axis];
    } else if (shorter[axis] != 1 && shorter[axis] != size) {
      fail("the shapes {} and {} do not broadcast together", to_string(a), to_string(b));
    }
  }
  return result;
}

Shape remove_unit_axes(const Shape& shape) {
  Shape result = shape;
  std::erase(result, 1);
  return result;
}

Shape unravel_index(int64_t flat_index, const Shape& shape) {
  Shape index(shape.size());
  for (size_t axis = shape.size(); axis-- > 0;) {
    index[axis] = flat_index % shape[axis];
    flat_index /= shape[axis];
  }
  return index;
}

int normalise_axis(int64_t axis, int rank) {
  if (axis < -rank || axis >= rank) fail("axis {} is out of bounds for a tensor of rank {}", axis, rank);
  return static_cast<int>(axis < 0 ? axis + rank : axis);
}

std::string to_string(std::span<const int64_t> shape) { return fmt::format("[{}]", fmt::join(shape, ", ")); }

}  // namespace tensorblame
