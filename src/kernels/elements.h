#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "tensor/tensor.h"

// Decoding of storage formats.
namespace tensorblame {

// The elements of a buffer, at any alignment.
struct ElementBuffer {
  explicit ElementBuffer(const Tensor& tensor);
  explicit ElementBuffer(const double* values) : base(reinterpret_cast<const std::byte*>(values)) {}

  const std::byte* base;
  DType format = DType::f64;
  bool is_uint64 = false;  // uint64 values are stored as int64 bit patterns
};

// A two-dimensional block: element (r, c) has index `offset + r * row_stride + c * column_stride`.
struct StridedTile {
  int64_t offset = 0;
  int64_t rows = 1;
  int64_t row_stride = 0;
  int64_t columns = 1;
  int64_t column_stride = 1;
};

// Writes (r, c) to out[r * pitch + c]. T is double, float or int64_t.
template <class T>
void widen_tile(const ElementBuffer& elements, const StridedTile& tile, T* out, int64_t pitch);

// Writes the elements at `indices` to `out`.
void gather_as_doubles(const ElementBuffer& elements, std::span<const int64_t> indices, double* out);

// Returns the bit pattern of `value`, which must be representable in `type`, a float type of at most 16 bits.
uint16_t encode_small_float(double value, DType type);

// Returns whether kernels treat the elements of `tensor` as integers.
inline bool is_integer_tensor(const Tensor& tensor) { return !is_float(tensor.storage()) && !is_float(tensor.type()); }

}  // namespace tensorblame
