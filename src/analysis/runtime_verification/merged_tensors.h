#pragma once

#include <optional>
#include <vector>

#include "numerics/tensor_sample.h"

// A model may compute several tensors of a trace as one, such as the query, key and value of a merged projection.
namespace tensorblame {

// A trace tensor as a range of the last axis of a computed tensor.
struct TracePart {
  Tensor view;  // the trace tensor, with the leading axes of the computed tensor
  int64_t start = 0;
  double error = 0;  // of a sample
};

// Returns the range of `computed_tensor` that is closest to `trace_tensor`, or nullopt if no range has its shape.
std::optional<TracePart> find_closest_part(const Tensor& trace_tensor, const Tensor& computed_tensor);

// Returns the concatenation of `parts`, or an empty tensor unless they cover all `width` indices of the last axis.
Tensor merge_trace_parts(std::vector<TracePart> parts, int64_t width);

}  // namespace tensorblame
