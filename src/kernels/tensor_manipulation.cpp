#include "kernels/tensor_manipulation.h"

#include <algorithm>
#include <numeric>

#include "kernels/convert.h"
#include "kernels/elementwise.h"
#include "kernels/indexing.h"
#include "support/fail.h"

namespace tensorblame {
namespace {

int64_t multiply_checked(int64_t a, int64_t b) { return get_element_count(Shape{a, b}); }

int64_t wrap_into_period(int64_t value, int64_t period) { return (value % period + period) % period; }

Tensor pad_by_gather(const Tensor& x, int axis, int64_t before, int64_t after, Padding mode) {
  const int64_t size = x.size(axis);
  if (size == 0) fail("cannot pad from empty axis {} of shape {}", axis, to_string(x.shape()));
  const Tensor source_indices = Tensor::allocate(DType::i64, {before + size + after});
  for (int64_t index = 0; index < source_indices.count(); ++index) {
    int64_t source_index = std::clamp<int64_t>(index - before, 0, size - 1);
    if (mode == Padding::wrap) source_index = wrap_into_period(index - before, size);
    if (mode == Padding::reflect && size > 1) {
      const int64_t phase = wrap_into_period(index - before, 2 * size - 2);
      source_index = std::min(phase, 2 * size - 2 - phase);
    }
    source_indices.mutable_data<int64_t>()[index] = source_index;
  }
  return gather(x, source_indices, axis);
}

}  // namespace

void require_rank(const Tensor& x, int rank, std::string_view tensor_name) {
  if (x.rank() != rank) fail("{} must have {} axes, but has the shape {}", tensor_name, rank, to_string(x.shape()));
}

void require_min_rank(const Tensor& x, int rank, std::string_view tensor_name) {
  if (x.rank() < rank)
    fail("{} must have at least {} axes, but has the shape {}", tensor_name, rank, to_string(x.shape()));
}

void require_shape(const Tensor& x, const Shape& shape, std::string_view tensor_name) {
  if (x.shape() != shape)
    fail("{} must have the shape {}, but has {}", tensor_name, to_string(shape), to_string(x.shape()));
}

int64_t divide_evenly(int64_t total, int64_t part_count) {
  if (part_count < 1 || total % part_count != 0)
    fail("size {} is not divisible into {} equal parts", total, part_count);
  return total / part_count;
}

Shape normalise_axes(std::span<const int64_t> axes, int rank) {
  Shape result;
  for (const int64_t axis : axes) {
    const int axis_index = normalise_axis(axis, rank);
    if (std::ranges::count(result, axis_index) != 0)
      fail("axes {} contain duplicate axis {}", to_string(axes), axis_index);
    result.push_back(axis_index);
  }
  return result;
}

Shape make_axis_range(int64_t first, int64_t end) {
  Shape axes(std::max<int64_t>(end - first, 0));
  std::iota(axes.begin(), axes.end(), first);
  return axes;
}

int64_t count_elements_in_axes(const Tensor& x, int first, int end) {
  return get_element_count(std::span(x.shape()).subspan(first, end - first));
}

Tensor allocate_like(const Tensor& x, Shape shape) {
  return Tensor::allocate(x.storage(), std::move(shape)).with_type(x.type());
}

Tensor copy_tensor(const Tensor& x) {
  Tensor result = allocate_like(x, x.shape());
  copy_into(result, x);
  return result;
}

Tensor full(const Shape& shape, double value, DType type) { return Tensor::scalar(value, type).broadcast_to(shape); }

Tensor iota(int64_t count) {
  Tensor result = Tensor::allocate(DType::i64, {count});
  std::iota(result.mutable_data<int64_t>(), result.mutable_data<int64_t>() + count, int64_t{0});
  return result;
}

Tensor make_int_vector(std::span<const int64_t> values) { return Tensor::from_ints(values, {std::ssize(values)}); }

Tensor cast(const Tensor& x, DType type) {
  if (type == x.type()) return x;
  if (is_float(type)) return (is_float(x.storage()) ? x : as_floats(x)).with_type(type);
  if (type == DType::boolean) return apply(UnaryOp::logical_not, apply(BinaryOp::equal, x, Tensor::scalar(0)));
  // An unrounded quantised tensor retains its float64 storage.
  return is_float(x.type()) ? as_ints(x.with_type(type)) : as_wide(x).with_type(type);
}

Tensor unsqueeze(const Tensor& x, std::span<const int64_t> axes) {
  if (axes.size() > kMaxRank) fail("unsqueeze axis count {} exceeds the maximum rank {}", axes.size(), kMaxRank);
  Shape sorted_axes = normalise_axes(axes, x.rank() + static_cast<int>(axes.size()));
  std::ranges::sort(sorted_axes);
  Shape shape = x.shape();
  for (const int64_t axis : sorted_axes) shape.insert(shape.begin() + axis, 1);
  return reshape(x, shape);
}

Tensor unsqueeze(const Tensor& x, int64_t axis) { return unsqueeze(x, Shape{axis}); }

Tensor squeeze(const Tensor& x, std::span<const int64_t> axes) {
  Shape shape = x.shape();
  for (const int64_t axis : normalise_axes(axes, x.rank())) {
    if (shape[axis] != 1) fail("cannot squeeze axis {} of shape {}: its size is not 1", axis, to_string(x.shape()));
    shape[axis] = -1;
  }
  std::erase(shape, -1);
  return reshape(x, shape);
}

Tensor select(const Tensor& x, int64_t axis, int64_t index) { return squeeze(x.slice(axis, index, 1), Shape{axis}); }

Tensor move_axis(const Tensor& x, int64_t from, int64_t to) {
  const int source_axis = normalise_axis(from, x.rank());
  Shape order = make_axis_range(0, x.rank());
  order.erase(order.begin() + source_axis);
  order.insert(order.begin() + normalise_axis(to, x.rank()), source_axis);
  return x.permute(order);
}

Tensor flip(const Tensor& x, int64_t axis) { return x.slice(axis, x.size(axis) - 1, x.size(axis), -1); }

Tensor flatten(const Tensor& x, int axis) {
  return reshape(x, {count_elements_in_axes(x, 0, axis), count_elements_in_axes(x, axis, x.rank())});
}

Tensor align_to_axis(const Tensor& x, int64_t axis, int rank) {
  const int remaining_rank = rank - normalise_axis(axis, rank);
  if (x.rank() > remaining_rank)
    fail("cannot align shape {} to axis {} of a tensor of rank {}", to_string(x.shape()), axis, rank);
  return unsqueeze(x, make_axis_range(x.rank(), remaining_rank));
}

Tensor slice(const Tensor& x, int64_t axis, int64_t start, int64_t stop, int64_t step) {
  if (step == 0) fail("slice step must be nonzero on axis {}", axis);
  const int64_t size = x.size(axis);
  const int64_t min_index = step > 0 ? 0 : -1;
  const auto clamp_index = [&](int64_t index) {
    return std::clamp(index < 0 ? index + size : index, min_index, min_index + size);
  };
  const int64_t distance = step > 0 ? clamp_index(stop) - clamp_index(start) : clamp_index(start) - clamp_index(stop);
  const int64_t length = distance > 0 ? std::abs((distance - 1) / step) + 1 : 0;
  return x.slice(axis, clamp_index(start), length, step);
}

std::vector<Tensor> split(const Tensor& x, int64_t axis, std::span<const int64_t> sizes) {
  std::vector<Tensor> parts;
  int64_t start = 0;
  for (const int64_t size : sizes) {
    if (size < 0 || size > x.size(axis) - start) break;
    parts.push_back(x.slice(axis, start, size));
    start += size;
  }
  if (parts.size() != sizes.size() || start != x.size(axis)) {
    fail("split sizes {} do not add up to the size of axis {} of shape {}", to_string(sizes), axis,
         to_string(x.shape()));
  }
  return parts;
}

Tensor concatenate(std::span<const Tensor> parts, int64_t axis) {
  if (parts.empty()) fail("concatenation requires at least one tensor");
  const Tensor& first = parts.front();
  const int axis_index = normalise_axis(axis, first.rank());
  if (parts.size() == 1) return first;
  Shape shape = first.shape();
  int64_t total = 0;
  DType storage = DType::i64;
  for (const Tensor& part : parts) {
    if (part.rank() == first.rank()) shape[axis_index] = part.size(axis_index);
    if (part.shape() != shape) {
      fail("shapes {} and {} cannot be concatenated along axis {}", to_string(first.shape()), to_string(part.shape()),
           axis);
    }
    total += shape[axis_index];
    if (is_float(part.storage())) storage = DType::f64;
  }
  shape[axis_index] = total;
  Tensor result = Tensor::allocate(storage, shape).with_type(first.type());
  int64_t start = 0;
  for (const Tensor& part : parts) {
    copy_into(result.slice(axis_index, start, part.size(axis_index)), part);
    start += part.size(axis_index);
  }
  return result;
}

Tensor stack(std::vector<Tensor> parts, int64_t axis) {
  for (Tensor& part : parts) part = unsqueeze(part, axis);
  return concatenate(parts, axis);
}

Tensor tile(const Tensor& x, std::span<const int64_t> repeats) {
  if (std::ssize(repeats) != x.rank())
    fail("repeats {} must have one entry per axis of shape {}", to_string(repeats), to_string(x.shape()));
  Tensor result = x;
  for (int axis = x.rank() - 1; axis >= 0; --axis) {
    if (repeats[axis] == 1) continue;
    Shape repeated_shape = result.shape();
    repeated_shape.insert(repeated_shape.begin() + axis, repeats[axis]);
    Shape merged_shape = result.shape();
    merged_shape[axis] = multiply_checked(repeats[axis], merged_shape[axis]);
    result = reshape(unsqueeze(result, axis).broadcast_to(repeated_shape), merged_shape);
  }
  return result;
}

Tensor pad(const Tensor& x, const Shape& before, const Shape& after, Padding mode, const Tensor& value) {
  Tensor cropped_input = x;
  Shape shape = x.shape();
  for (int axis = 0; axis < x.rank(); ++axis) {
    const auto [min_pad, max_pad] = std::minmax(before[axis], after[axis]);
    if (min_pad < -kMaxElements || max_pad > kMaxElements || shape[axis] + min_pad + max_pad < 0) {
      fail("axis {} of shape {} cannot be padded with before={}, after={}", axis, to_string(x.shape()), before[axis],
           after[axis]);
    }
    const int64_t start = std::max<int64_t>(-before[axis], 0);
    cropped_input =
        cropped_input.slice(axis, start, std::max<int64_t>(shape[axis] - start + std::min<int64_t>(after[axis], 0), 0));
    shape[axis] += min_pad + max_pad;
  }
  if (cropped_input.shape() == shape) return cropped_input;
  if (get_element_count(shape) == 0) return allocate_like(x, shape);
  if (mode != Padding::constant) {
    for (int axis = 0; axis < x.rank(); ++axis) {
      if (cropped_input.size(axis) == shape[axis]) continue;
      cropped_input = pad_by_gather(cropped_input, axis, std::max<int64_t>(before[axis], 0),
                                    std::max<int64_t>(after[axis], 0), mode);
    }
    return cropped_input;
  }
  Tensor result = allocate_like(x, shape);
  copy_into(result, value ? reshape(value, {}) : Tensor::scalar(0, x.type()));
  Tensor interior = result;
  for (int axis = 0; axis < x.rank(); ++axis) {
    interior = interior.slice(axis, std::max<int64_t>(before[axis], 0), cropped_input.size(axis));
  }
  copy_into(interior, cropped_input);
  return result;
}

Tensor crop_or_pad(const Tensor& x, int64_t axis, int64_t size) {
  if (size < 0) fail("size of axis {} must be non-negative, got {}", axis, size);
  Shape after(x.rank());
  after[normalise_axis(axis, x.rank())] = size - x.size(axis);
  return pad(x, Shape(x.rank()), after, Padding::constant);
}

Tensor apply_triangular_mask(const Tensor& x, int64_t diagonal, bool upper) {
  require_min_rank(x, 2, "the input");
  if (x.count() == 0) return x;
  const Tensor columns = iota(x.size(-1));
  const Tensor edge =
      unsqueeze(iota(x.size(-2)), 1) + static_cast<double>(std::clamp(diagonal, -x.size(-2), x.size(-1)));
  const Tensor mask = upper ? apply(BinaryOp::less_equal, edge, columns) : apply(BinaryOp::less_equal, columns, edge);
  return where(mask, x, Tensor::scalar(0, x.type()));
}

Tensor depth_to_space(const Tensor& x, int64_t block_size, bool channels_first) {
  require_rank(x, 4, "the input");
  const int64_t batch = x.size(0);
  const int64_t channels = divide_evenly(divide_evenly(x.size(1), block_size), block_size);
  const int64_t height = x.size(2);
  const int64_t width = x.size(3);
  const Tensor blocks =
      channels_first
          ? reshape(x, {batch, channels, block_size, block_size, height, width}).permute(Shape{0, 1, 4, 2, 5, 3})
          : reshape(x, {batch, block_size, block_size, channels, height, width}).permute(Shape{0, 3, 4, 1, 5, 2});
  return reshape(blocks, {batch, channels, height * block_size, width * block_size});
}

Tensor space_to_depth(const Tensor& x, int64_t block_size, bool channels_first) {
  require_rank(x, 4, "the input");
  const int64_t height = divide_evenly(x.size(2), block_size);
  const int64_t width = divide_evenly(x.size(3), block_size);
  const Tensor blocks = reshape(x, {x.size(0), x.size(1), height, block_size, width, block_size})
                            .permute(channels_first ? Shape{0, 1, 3, 5, 2, 4} : Shape{0, 3, 5, 1, 2, 4});
  return reshape(blocks, {x.size(0), x.size(1) * block_size * block_size, height, width});
}

}  // namespace tensorblame
