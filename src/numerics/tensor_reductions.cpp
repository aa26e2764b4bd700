#include "numerics/tensor_reductions.h"

#include <algorithm>

#include "kernels/convert.h"
#include "kernels/elementwise.h"
#include "kernels/reduce.h"
#include "kernels/tensor_manipulation.h"

namespace tensorblame {

Shape get_axes_except(int rank, int excluded_axis) {
  Shape axes = make_axis_range(0, rank);
  std::erase(axes, excluded_axis);
  return axes;
}

double compute_element_mean(const Tensor& x) { return to_float(reduce_all(Reduction::mean, as_floats(x))); }

double compute_element_sum(const Tensor& x) { return compute_element_mean(x) * static_cast<double>(x.count()); }

double compute_max_magnitude(const Tensor& x) {
  return to_float(reduce_all(Reduction::maximum, apply(UnaryOp::abs, x)));
}

double get_min_element(const Tensor& tensor) { return to_float(reduce_all(Reduction::minimum, tensor)); }

double compute_median_value(std::vector<double> values) {
  const auto middle = values.begin() + std::ssize(values) / 2;
  std::ranges::nth_element(values, middle);
  return *middle;
}

double get_max_element(const Tensor& tensor) { return to_float(reduce_all(Reduction::maximum, tensor)); }

}  // namespace tensorblame
