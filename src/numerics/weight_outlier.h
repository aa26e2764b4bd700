#pragma once

#include <optional>

#include "tensor/tensor.h"

namespace tensorblame {

// Minimum ratio of a weight's maximum magnitude to the median of its channels' maxima at which a report names an
// outlier. The ratio is below 3 for normal weights: 5.4 sigma in 10^7 elements, and 2 sigma in a channel of 16.
inline constexpr double kMinWeightOutlierRatio = 4;

struct WeightOutlier {
  double max_abs_value;
  double median_channel_maximum;
};

// Returns nullopt unless the maximum magnitude of `weight` is at least `kMinWeightOutlierRatio` times that of the
// median channel. `weight` has a rank of at least 2. A matrix must satisfy the condition along both axes.
std::optional<WeightOutlier> find_weight_outlier(const Tensor& weight);

}  // namespace tensorblame
