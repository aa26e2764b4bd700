#pragma once

#include <span>
#include <string_view>
#include <vector>

#include "tensor/tensor.h"

// Tensor creation and data movement. Results are views where the strides permit.
namespace tensorblame {

// Throw if `x` violates the constraint. `tensor_name` identifies `x` in the error message.
void require_rank(const Tensor& x, int rank, std::string_view tensor_name);
void require_min_rank(const Tensor& x, int rank, std::string_view tensor_name);
void require_shape(const Tensor& x, const Shape& shape, std::string_view tensor_name);
// Returns `total / part_count`. Throws if there is a remainder or `part_count` is less than 1.
int64_t divide_evenly(int64_t total, int64_t part_count);
// Maps each axis to [0, rank). Throws on duplicates.
Shape normalise_axes(std::span<const int64_t> axes, int rank);
Shape make_axis_range(int64_t first, int64_t end);
// Returns the product of the sizes of axes [first, end).
int64_t count_elements_in_axes(const Tensor& x, int first, int end);

// Calls `body(double{})` or `body(int64_t{})`, according to the compute type of `x`.
template <class Function>
decltype(auto) dispatch_wide_type(const Tensor& x, const Function& body) {
  return is_float(x.storage()) ? body(double{}) : body(int64_t{});
}
// Allocates an uninitialised tensor with the type of `x` and the wide form of its storage.
Tensor allocate_like(const Tensor& x, Shape shape);
// Returns a writable row-major copy.
Tensor copy_tensor(const Tensor& x);
Tensor full(const Shape& shape, double value, DType type);
// Returns 0, 1, ..., `count` - 1.
Tensor iota(int64_t count);
Tensor make_int_vector(std::span<const int64_t> values);
// Converts to `type` with C semantics. The caller applies rounding and integer wraparound.
Tensor cast(const Tensor& x, DType type);

// `axes` are axis indices of the result.
Tensor unsqueeze(const Tensor& x, std::span<const int64_t> axes);
Tensor unsqueeze(const Tensor& x, int64_t axis);
Tensor squeeze(const Tensor& x, std::span<const int64_t> axes);
// Returns the slice at `index`, with `axis` removed.
Tensor select(const Tensor& x, int64_t axis, int64_t index);
Tensor move_axis(const Tensor& x, int64_t from, int64_t to);
Tensor flip(const Tensor& x, int64_t axis);
// Reshapes `x` to a matrix whose columns span the axes [axis, rank).
Tensor flatten(const Tensor& x, int axis);
// Appends axes of size 1, so that `x` broadcasts to the axes [axis, rank) of a tensor of rank `rank`.
Tensor align_to_axis(const Tensor& x, int64_t axis, int rank);
// Equivalent to Python's x[start:stop:step].
Tensor slice(const Tensor& x, int64_t axis, int64_t start, int64_t stop, int64_t step);
std::vector<Tensor> split(const Tensor& x, int64_t axis, std::span<const int64_t> sizes);

Tensor concatenate(std::span<const Tensor> parts, int64_t axis);
inline Tensor concatenate(std::initializer_list<Tensor> parts, int64_t axis) {
  return concatenate(std::span(parts.begin(), parts.size()), axis);
}
Tensor stack(std::vector<Tensor> parts, int64_t axis);
Tensor tile(const Tensor& x, std::span<const int64_t> repeats);

enum class Padding : uint8_t { constant, reflect, edge, wrap };
// `before` and `after` have one entry per axis; a negative entry crops. An empty `value` means zero.
Tensor pad(const Tensor& x, const Shape& before, const Shape& after, Padding mode, const Tensor& value = {});
// Truncates or zero-pads the end of `axis` to `size`.
Tensor crop_or_pad(const Tensor& x, int64_t axis, int64_t size);
// Zeroes one side of a diagonal of the last two axes.
Tensor apply_triangular_mask(const Tensor& x, int64_t diagonal, bool upper);

// Convert between [n, c * block_size^2, h, w] and [n, c, h * block_size, w * block_size]. With `channels_first`, the
// block index varies fastest along the channel axis, as in PyTorch's pixel shuffle.
Tensor depth_to_space(const Tensor& x, int64_t block_size, bool channels_first);
Tensor space_to_depth(const Tensor& x, int64_t block_size, bool channels_first);

}  // namespace tensorblame
