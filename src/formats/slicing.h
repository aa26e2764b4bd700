#pragma once

#include <string_view>

#include "tensor/tensor.h"

// The slices and gathers of TensorFlow's operator set, which Core ML and TFLite share.
namespace tensorblame {

// Returns `values`. Throws unless there is one for each axis of `x`; `name` identifies them in the message.
Shape validate_one_per_axis(Shape values, const Tensor& x, std::string_view name);
// A size of -1 extends to the end of its axis.
Tensor slice_by_sizes(Tensor x, const Shape& begins, const Shape& sizes);
// Gathers along `axis`. The first `batch_axis_count` axes are common to `x` and `indices`.
Tensor gather_in_batches(const Tensor& x, const Tensor& indices, int64_t axis, int64_t batch_axis_count);

}  // namespace tensorblame
