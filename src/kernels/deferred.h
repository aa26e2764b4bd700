#pragma once

#include <functional>
#include <vector>

#include "tensor/tensor.h"

// Lazily evaluated tensors, so that a compressed weight need not be fully resident in memory. Any kernel can read a
// deferred tensor, which expands the tensor permanently; `matmul`, `convolve`, `gather` and `round_to` expand only one
// block at a time.
namespace tensorblame {

// A tensor with at most this many elements is evaluated eagerly.
inline constexpr int64_t kMaxEagerElementCount = int64_t{1} << 20;

// Writes the elements [first, first + count) in row-major order. Several threads may call the function concurrently.
using FillFunction = std::function<void(int64_t first, int64_t count, std::byte* out)>;

// `fill` is called with multiples of `granularity` elements, except for the last range. `storage` must be a whole
// number of bytes wide. The mapped pages of `sources` are released after use.
Tensor make_deferred_tensor(FillFunction fill, DType storage, const Shape& shape, int64_t granularity,
                            std::vector<Tensor> sources);

// Returns the equivalent of `compute_rows(0, row_count)`. `compute_rows(first, count)` computes that range of axis 0.
Tensor make_deferred_tensor_by_rows(const std::function<Tensor(int64_t first, int64_t count)>& compute_rows,
                                    int64_t row_count, std::vector<Tensor> sources);

inline bool is_unexpanded(const Tensor& x) { return x.buffer()->is_unexpanded(); }
// Returns an equivalent view, expanding only the buffer range between its first and last element.
Tensor expand_view(const Tensor& view);
inline Tensor expand_rows(const Tensor& x, int64_t first, int64_t count) {
  return expand_view(x.slice(0, first, count));
}

// Returns whether `weight` is unexpanded and can be expanded one panel at a time along `axis`.
bool is_expandable_by_panels(const Tensor& weight, int64_t axis);
// Concatenates `compute(panel, first)` for each panel along `result_axis`. Each element of `weight` takes part in
// `reuse_count` multiplications.
Tensor compute_by_panels(const Tensor& weight, int64_t axis, int64_t reuse_count, int64_t result_axis,
                         const std::function<Tensor(const Tensor& panel, int64_t first)>& compute);

}  // namespace tensorblame
