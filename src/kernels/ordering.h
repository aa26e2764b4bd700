#pragma once

#include "tensor/tensor.h"

// Kernels that depend on the element order along one axis.
namespace tensorblame {

// Returns the index of the maximum or minimum, retaining `axis`. NaN takes precedence. A tie selects the first index,
// or the last if `select_last_index`.
Tensor find_extremum_index(const Tensor& x, int64_t axis, bool select_largest, bool select_last_index = false);

// Returns the indices of the `k` largest or smallest elements, most extreme first. The sort is stable; NaN is largest.
Tensor find_top_k_indices(const Tensor& x, int64_t axis, int64_t k, bool select_largest);

// The unique slices along an axis.
struct UniqueResult {
  Tensor first_indices;  // index of the first occurrence of each unique slice
  Tensor inverse;        // for each input slice, the index of its unique slice
  Tensor counts;
};
UniqueResult find_unique_slices(const Tensor& x, int64_t axis, bool sort_slices);

enum class CumulativeOp : uint8_t { sum, product };
Tensor accumulate_along_axis(CumulativeOp function, const Tensor& x, int64_t axis, bool exclusive, bool reverse);

}  // namespace tensorblame
