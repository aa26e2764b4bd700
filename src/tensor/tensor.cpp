#include "tensor/tensor.h"

#include <algorithm>
#include <numeric>

#include "support/fail.h"

namespace tensorblame {
namespace {

template <class T>
Tensor make_tensor_from_values(DType type, Shape shape, std::span<const T> values) {
  Tensor result = Tensor::allocate(type, std::move(shape));
  if (result.count() != std::ssize(values)) {
    fail("value count {} does not match shape {}", values.size(), to_string(result.shape()));
  }
  std::ranges::copy(values, result.mutable_data<T>());
  return result;
}

}  // namespace

Tensor::Tensor(DType type, Shape shape, std::shared_ptr<Buffer> buffer)
    : type_(type),
      storage_(type),
      shape_(std::move(shape)),
      count_(get_element_count(shape_)),
      buffer_(std::move(buffer)) {
  strides_ = get_row_major_strides(shape_);
  const auto required_bytes = static_cast<size_t>((count_ * get_dtype_info(type).bits + 7) / 8);
  if (buffer_->size() < required_bytes) {
    fail("{} {} needs {} bytes, but has {}", get_dtype_name(type), to_string(shape_), required_bytes, buffer_->size());
  }
}

Tensor Tensor::allocate(DType type, Shape shape) {
  auto buffer = Buffer::allocate(static_cast<size_t>(get_element_count(shape)) * sizeof(double));
  Tensor result(is_float(type) ? DType::f64 : DType::i64, std::move(shape), std::move(buffer));
  result.type_ = type;
  return result;
}

Tensor Tensor::from_floats(std::span<const double> values, Shape shape, DType type) {
  return make_tensor_from_values(DType::f64, std::move(shape), values).with_type(type);
}

Tensor Tensor::from_ints(std::span<const int64_t> values, Shape shape, DType type) {
  return make_tensor_from_values(DType::i64, std::move(shape), values).with_type(type);
}

Tensor Tensor::scalar(double value, DType type) {
  if (is_float(type)) return from_floats({&value, 1}, {}, type);
  const auto integer_value = static_cast<int64_t>(value);
  return from_ints({&integer_value, 1}, {}, type);
}

bool Tensor::is_row_major() const {
  int64_t step = 1;
  for (int axis = rank() - 1; axis >= 0; --axis) {
    if (shape_[axis] != 1 && strides_[axis] != step) return count_ == 0;
    step *= shape_[axis];
  }
  return true;
}

Tensor Tensor::with_type(DType type) const {
  Tensor result = *this;
  result.type_ = type;
  return result;
}

Tensor Tensor::as_strided(Shape shape, Shape strides, int64_t offset) const {
  Tensor result;
  result.type_ = type_;
  result.storage_ = storage_;
  result.count_ = get_element_count(shape);
  result.shape_ = std::move(shape);
  result.strides_ = std::move(strides);
  result.offset_ = offset;
  result.buffer_ = buffer_;
  return result;
}

Tensor Tensor::permute(std::span<const int64_t> axes) const {
  Shape shape;
  Shape strides;
  uint64_t seen_axes = 0;
  for (const int64_t axis : axes) {
    const int source_axis = normalise_axis(axis, rank());
    seen_axes |= uint64_t{1} << source_axis;
    shape.push_back(shape_[source_axis]);
    strides.push_back(strides_[source_axis]);
  }
  if (std::ssize(axes) != rank() || seen_axes + 1 != uint64_t{1} << rank()) {
    fail("axes {} are not a permutation of the axes of shape {}", to_string(axes), to_string(shape_));
  }
  return as_strided(std::move(shape), std::move(strides), offset_);
}

Tensor Tensor::swap_axes(int64_t axis, int64_t other_axis) const {
  Shape axes(shape_.size());
  std::iota(axes.begin(), axes.end(), 0);
  std::swap(axes[normalise_axis(axis, rank())], axes[normalise_axis(other_axis, rank())]);
  return permute(axes);
}

Tensor Tensor::slice(int64_t axis, int64_t start, int64_t length, int64_t step) const {
  const int axis_index = normalise_axis(axis, rank());
  const int64_t size = shape_[axis_index];
  if (length <= 1) step = 1;
  const auto is_in_bounds = [&](int64_t index) { return index >= 0 && index < size; };
  int64_t last_offset = 0;
  if (length != 0 && (!is_in_bounds(start) || __builtin_mul_overflow(length - 1, step, &last_offset) ||
                      last_offset >= size || !is_in_bounds(start + last_offset))) {
    fail("slice (start={}, length={}, step={}) is out of bounds for axis {} of shape {}", start, length, step,
         axis_index, to_string(shape_));
  }
  Shape shape = shape_;
  Shape strides = strides_;
  shape[axis_index] = length;
  strides[axis_index] *= step;
  return as_strided(std::move(shape), std::move(strides), offset_ + (length == 0 ? 0 : start * strides_[axis_index]));
}

Tensor Tensor::broadcast_to(const Shape& shape) const {
  if (shape == shape_) return *this;
  if (broadcast_shapes(shape_, shape) != shape) {
    fail("the shape {} does not broadcast to {}", to_string(shape_), to_string(shape));
  }
  Shape strides(shape.size(), 0);
  const size_t leading_axis_count = shape.size() - shape_.size();
  for (size_t axis = 0; axis < shape_.size(); ++axis) {
    if (shape_[axis] != 1) strides[leading_axis_count + axis] = strides_[axis];
  }
  return as_strided(shape, std::move(strides), offset_);
}

Tensor Tensor::view_as(const Shape& shape) const {
  if (get_element_count(shape) != count_) fail("{} cannot be reshaped to {}", to_string(shape_), to_string(shape));
  if (is_row_major()) return as_strided(shape, get_row_major_strides(shape), offset_);
  // Assigns the new axes, innermost first, to runs of old axes whose strides can be coalesced.
  Shape strides(shape.size(), 0);
  int old_axis = rank() - 1;
  int64_t run_length = 1;
  int64_t step = 1;
  for (size_t axis = shape.size(); axis-- > 0;) {
    for (; run_length % shape[axis] != 0; --old_axis) {
      if (shape_[old_axis] == 1) continue;
      if (run_length == 1) step = strides_[old_axis];
      if (strides_[old_axis] != step * run_length) return {};
      run_length *= shape_[old_axis];
    }
    strides[axis] = step;
    step *= shape[axis];
    run_length /= shape[axis];
  }
  return as_strided(shape, std::move(strides), offset_);
}

}  // namespace tensorblame
