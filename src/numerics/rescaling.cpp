#include "numerics/rescaling.h"

#include <cstdint>
#include <limits>

#include "kernels/convert.h"
#include "kernels/elementwise.h"
#include "kernels/reduce.h"
#include "numerics/tensor_reductions.h"

namespace tensorblame {

std::optional<Rescaling> find_rescaling(const Tensor& expected, const Tensor& actual, const ErrorBound& error_bound) {
  constexpr int64_t kMinPointsPerFit = 4;  // a line fits any two points, so as many again must confirm it
  if (expected.count() != actual.count() || expected.count() < kMinPointsPerFit) return std::nullopt;
  const Tensor x = as_floats(reshape(expected, actual.shape())).with_type(DType::f64);
  const Tensor y = as_floats(actual).with_type(DType::f64);
  for (int axis = -1; axis < y.rank(); ++axis) {
    if (axis >= 0 && (y.size(axis) == 1 || y.count() / y.size(axis) < kMinPointsPerFit)) continue;
    const Shape reduced_axes = get_axes_except(y.rank(), axis);
    const auto compute_mean = [&](const Tensor& tensor) { return reduce(Reduction::mean, tensor, reduced_axes); };
    const Tensor centred_tensor = x - compute_mean(x);
    const Tensor scale = compute_mean(centred_tensor * y) /
                         (compute_mean(centred_tensor * centred_tensor) + std::numeric_limits<double>::min());
    const Tensor offset = compute_mean(y) - scale * compute_mean(x);
    if (!tensors_match(y, x * scale + offset, error_bound)) continue;
    if (axis >= 0) return Rescaling{.axis = axis};
    return Rescaling{.scale = to_float(scale), .offset = to_float(offset)};
  }
  return std::nullopt;
}

}  // namespace tensorblame
