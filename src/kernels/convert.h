#pragma once

#include <span>
#include <vector>

#include "tensor/tensor.h"

// Reads tensors of any storage type and strides. Every kernel accepts any tensor and returns a wide tensor.
namespace tensorblame {

// Reads elements [first, first + out.size()) in row-major order. Float-to-integer conversion truncates; NaN becomes 0.
void read_elements(const Tensor& tensor, int64_t first, std::span<double> out);
void read_elements(const Tensor& tensor, int64_t first, std::span<int64_t> out);
// Returns the elements at the row-major indices `positions`.
std::vector<double> read_elements_at(const Tensor& tensor, std::span<const int64_t> positions);

std::vector<double> to_floats(const Tensor& tensor);
std::vector<int64_t> to_ints(const Tensor& tensor);
// Throw unless `tensor` has exactly one element.
double to_float(const Tensor& tensor);
int64_t to_int(const Tensor& tensor);

// Return a row-major, aligned tensor with float64 or int64 storage and unchanged type, copying only if necessary.
// `as_wide` selects by the current storage type.
Tensor as_floats(const Tensor& tensor);
Tensor as_ints(const Tensor& tensor);
Tensor as_wide(const Tensor& tensor);

// Returns a view if the strides permit, otherwise a copy.
Tensor reshape(const Tensor& tensor, const Shape& shape);

// Broadcasts `source` into `destination`, which is any view of a wide tensor that is still being initialised.
void copy_into(const Tensor& destination, const Tensor& source);

// Returns a row-major tensor with `type` as its storage, for serialisation. Floats round to nearest.
Tensor encode_tensor(const Tensor& tensor, DType type);

}  // namespace tensorblame
