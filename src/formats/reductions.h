#pragma once

#include <span>

#include "executor/operator_context.h"
#include "kernels/elementwise.h"
#include "kernels/norms.h"
#include "kernels/reduce.h"
#include "kernels/tensor_manipulation.h"

// The reduction operators that ONNX and Core ML share.
namespace tensorblame::reductions {

using Axes = std::span<const int64_t>;
using ReduceFunction = Tensor (*)(const Tensor&, Axes);

template <Reduction reduction>
Tensor apply_reduction(const Tensor& x, Axes axes) {
  return reduce(reduction, x, axes);
}

inline Tensor sum_of_squares(const Tensor& x, Axes axes) { return reduce(Reduction::sum, x * x, axes); }

inline Tensor l1_norm(const Tensor& x, Axes axes) { return p_norm(x, 1, axes); }

inline Tensor l2_norm(const Tensor& x, Axes axes) { return p_norm(cast(x, DType::f64), 2, axes); }

inline Tensor log_sum(const Tensor& x, Axes axes) {
  return apply(UnaryOp::log, reduce(Reduction::sum, cast(x, DType::f64), axes));
}

inline Tensor log_sum_exp_f64(const Tensor& x, Axes axes) { return log_sum_exp(cast(x, DType::f64), axes); }

inline void set_reduced_output(OperatorContext& context, ReduceFunction reduce_function, Axes axes, bool keep_dims) {
  const Tensor result = cast(reduce_function(context.input(0), axes), context.input(0).type());
  context.set_output(keep_dims ? result : squeeze(result, axes));
}

}  // namespace tensorblame::reductions
