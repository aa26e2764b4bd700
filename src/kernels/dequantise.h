#pragma once

#include "tensor/tensor.h"

// Dequantisation of rounded or unrounded quantised tensors. `zero_point` broadcasts to `x` and may be empty.
namespace tensorblame {

// Returns `x - zero_point` with type float64. If `zero_point` is zero, the storage of `x` is unchanged.
Tensor subtract_zero_point(const Tensor& x, const Tensor& zero_point);

// Returns true if unrounded levels exclude `zero_point`. If a quantiser's range includes a mask value such as -3e38,
// the other values are such small fractions of a step that adding the zero point in float64 would absorb them.
bool is_zero_point_omitted(const Tensor& scale, const Tensor& zero_point);

// Returns `zero_point`, or an empty tensor if `levels` are unrounded and exclude it.
Tensor get_effective_zero_point(const Tensor& levels, const Tensor& scale, const Tensor& zero_point);

// Returns `(x - zero_point) * scale` with the type of `scale`.
Tensor dequantise(const Tensor& x, const Tensor& scale, const Tensor& zero_point);

// Like `dequantise`, but deferred if `x` is a large weight: see kernels/deferred.h.
Tensor dequantise_weight(const Tensor& x, const Tensor& scale, const Tensor& zero_point);

// Returns the parameter row for each weight row in [first, first + count), where `parameters` has one row per
// `block_size` weight rows. A single-row `parameters` is returned unchanged.
Tensor get_parameter_rows(const Tensor& parameters, int64_t block_size, int64_t first, int64_t count);

// Repeats each of `values` `block_size` times along `axis` to cover `size` elements. The last block may be shorter.
Tensor expand_blocks(const Tensor& values, int64_t axis, int64_t block_size, int64_t size);

}  // namespace tensorblame
