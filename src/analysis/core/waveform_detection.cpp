#include "analysis/core/waveform_detection.h"

#include <algorithm>

#include "kernels/convert.h"
#include "kernels/elementwise.h"
#include "numerics/tensor_reductions.h"
#include "numerics/thresholds/waveform.h"

namespace tensorblame {

bool is_waveform(const Tensor& tensor, std::string_view name) {
  const int64_t length = tensor.size(1);
  if (length < kMinWaveformLength) return false;
  const auto name_contains = [&](std::string_view keyword) { return name.find(keyword) != std::string_view::npos; };
  if (name_contains("wav") || name_contains("audio")) return true;
  const Tensor row = as_floats(tensor.slice(0, 0, 1));
  if (get_min_element(row) < 0 && get_max_element(row) > 0 && compute_max_magnitude(row) <= 1) return true;
  const Tensor centred = row - compute_element_mean(row);
  const double covariance = compute_element_sum(centred.slice(1, 0, length - 1) * centred.slice(1, 1, length - 1));
  return covariance > kMinWaveformCorrelation * compute_element_sum(centred * centred);
}

}  // namespace tensorblame
