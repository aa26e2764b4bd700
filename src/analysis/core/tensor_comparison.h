#pragma once

#include <string>

#include "tensor/tensor.h"
#include "tensorblame/report.h"

namespace tensorblame {

// Returns true if the shape and the `name` of `tensor` suggest class scores along the last axis.
bool is_score_tensor(const Tensor& tensor, const std::string& name);

// Compares two tensors of equal element count. Adds class score metrics if `is_output` and the elements appear to be
// scores.
TensorComparison compare_tensors(const NamedTensor& expected, const NamedTensor& actual, const Gate& gate,
                                 bool is_output);

// Returns `comparison.output_error` if it is set, and otherwise the relative L2 error. Returns infinity if the
// non-finite values differ.
double get_reported_error(const TensorComparison& comparison);

// Returns one diagnostic for each limit of `gate` that `output` violates.
Diagnostics check_gate(const TensorComparison& output, const Gate& gate);

}  // namespace tensorblame
