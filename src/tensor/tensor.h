#pragma once

#include <memory>
#include <span>
#include <string>
#include <vector>

#include "tensor/buffer.h"
#include "tensor/dtype.h"
#include "tensor/shape.h"

namespace tensorblame {

// An immutable strided view of a buffer, cheap to copy.
//
// `type` is the type that the model declares; `storage` is the in-memory element format. Weights retain their file's
// format. Computed tensors are "wide": float64 for every float type, int64 for every integer type and bool. One
// exception: in exact mode a quantiser's unrounded result has an integer type and float64 storage.
class Tensor {
 public:
  Tensor() = default;
  // Views row-major elements of `type` at the start of `buffer`. Throws if `buffer` is too small.
  Tensor(DType type, Shape shape, std::shared_ptr<Buffer> buffer);

  // Allocates a wide, row-major, uninitialised tensor. Initialise it through `mutable_data` before sharing it.
  static Tensor allocate(DType type, Shape shape);
  static Tensor from_floats(std::span<const double> values, Shape shape, DType type = DType::f64);
  static Tensor from_ints(std::span<const int64_t> values, Shape shape, DType type = DType::i64);
  static Tensor scalar(double value, DType type = DType::f64);

  explicit operator bool() const { return buffer_ != nullptr; }
  DType type() const { return type_; }
  DType storage() const { return storage_; }
  const Shape& shape() const { return shape_; }
  int rank() const { return static_cast<int>(shape_.size()); }
  // A negative axis counts from the end.
  int64_t size(int64_t axis) const { return shape_[normalise_axis(axis, rank())]; }
  int64_t count() const { return count_; }
  // Strides and offset count elements, not bytes. A stride may be zero or negative.
  const Shape& strides() const { return strides_; }
  int64_t offset() const { return offset_; }
  const std::shared_ptr<Buffer>& buffer() const { return buffer_; }
  bool is_row_major() const;

  // T is double or int64_t, and the tensor is row-major with that storage: see kernels/convert.h.
  template <class T>
  const T* data() const {
    return mutable_data<T>();
  }
  template <class T>
  T* mutable_data() const {
    return reinterpret_cast<T*>(buffer_->data()) + offset_;
  }

  // These methods return views and copy no elements.
  Tensor with_type(DType type) const;
  Tensor permute(std::span<const int64_t> axes) const;
  Tensor swap_axes(int64_t axis, int64_t other_axis) const;
  Tensor slice(int64_t axis, int64_t start, int64_t length, int64_t step = 1) const;
  Tensor broadcast_to(const Shape& shape) const;
  // Returns an empty tensor if the strides permit no view; `reshape` in kernels/convert.h then copies.
  Tensor view_as(const Shape& shape) const;
  // The caller must ensure that the view is within the buffer.
  Tensor as_strided(Shape shape, Shape strides, int64_t offset) const;

 private:
  DType type_ = DType::f64;
  DType storage_ = DType::f64;
  Shape shape_;
  Shape strides_;
  int64_t count_ = 0;
  int64_t offset_ = 0;
  std::shared_ptr<Buffer> buffer_;
};

struct NamedTensor {
  std::string name;
  Tensor tensor;
};

}  // namespace tensorblame
