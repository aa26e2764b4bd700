#include "numerics/weight_outlier.h"

#include <algorithm>

#include "kernels/convert.h"
#include "kernels/elementwise.h"
#include "kernels/reduce.h"
#include "numerics/tensor_reductions.h"

namespace tensorblame {

std::optional<WeightOutlier> find_weight_outlier(const Tensor& weight) {
  WeightOutlier outlier{0, 0};
  // A matrix has its output channels on either axis. A convolution has them on axis 0.
  for (int axis = 0; axis < (weight.rank() == 2 ? 2 : 1); ++axis) {
    const Shape axes = get_axes_except(weight.rank(), axis);
    const std::vector<double> maxima = to_floats(
        apply(BinaryOp::maximum, reduce(Reduction::maximum, weight, axes), -reduce(Reduction::minimum, weight, axes)));
    outlier.max_abs_value = std::ranges::max(maxima);
    outlier.median_channel_maximum = std::max(outlier.median_channel_maximum, compute_median_value(maxima));
  }
  const bool is_outlier =
      outlier.max_abs_value > 0 && outlier.max_abs_value >= kMinWeightOutlierRatio * outlier.median_channel_maximum;
  return is_outlier ? std::optional(outlier) : std::nullopt;
}

}  // namespace tensorblame
