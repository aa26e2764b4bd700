#pragma once

#include "tensor/tensor.h"

// Gather and scatter. A negative index counts from the end; an out-of-bounds index throws.
namespace tensorblame {

// Equivalent to NumPy's take. For a small selection, widens only the selected elements.
Tensor gather(const Tensor& x, const Tensor& indices, int64_t axis);
// NumPy's take_along_axis, without broadcasting.
Tensor gather_elements(const Tensor& x, const Tensor& indices, int64_t axis);
// The last axis of `indices` contains coordinates in the axes that follow the `batch_axis_count` shared axes.
Tensor gather_slices(const Tensor& x, const Tensor& indices, int64_t batch_axis_count);

// How an update combines with the existing value. Updates apply in order. `mean` includes the existing value, and
// rounds down for integers.
enum class ScatterReduction : uint8_t { replace, add, multiply, minimum, maximum, mean };
// The inverses of `gather_elements` and `gather_slices`.
Tensor scatter_elements(const Tensor& x, const Tensor& indices, const Tensor& updates, int64_t axis,
                        ScatterReduction reduction);
Tensor scatter_slices(const Tensor& x, const Tensor& indices, const Tensor& updates, ScatterReduction reduction);

// Returns the coordinates of the nonzero elements as [rank, count].
Tensor nonzero(const Tensor& x);
// Returns a bool tensor with a new `axis` of size `depth`. An out-of-range index yields all false.
Tensor one_hot(const Tensor& indices, int64_t depth, int64_t axis);
// Reverses the first lengths[b] steps of each entry b of the batch.
Tensor reverse_sequences(const Tensor& x, const Tensor& lengths, int64_t time_axis, int64_t batch_axis);

}  // namespace tensorblame
