#include "analysis/runtime_verification/padded_errors.h"

#include <algorithm>
#include <cmath>
#include <optional>
#include <vector>

#include "kernels/convert.h"
#include "kernels/elementwise.h"
#include "kernels/reduce.h"
#include "numerics/kernel_noise.h"
#include "numerics/sample_sizes.h"
#include "numerics/scaled_distance.h"
#include "numerics/tensor_sample.h"

namespace tensorblame {
namespace {

// Returns `anomaly` with only the errors that exceed its bound, or nullopt if the remaining errors are not rounding.
// With `uses_whole_rows`, one such error selects its row, because some wrong elements are close by chance.
std::optional<Anomaly> isolate_incorrect_elements(Anomaly anomaly, bool uses_whole_rows) {
  if (!anomaly.expected || anomaly.expected.shape() != anomaly.observed.shape() || anomaly.expected.rank() == 0)
    return std::nullopt;
  const Tensor result = anomaly.get_unexplained_result();
  const Tensor expected = as_floats(anomaly.expected).with_type(DType::f64);
  const double typical_magnitude = TensorSample(expected, kTypicalMagnitudeSampleSize).get_typical_magnitude();
  // The bound of a biased result has no maximum.
  const double max_error = std::min(anomaly.bound.max, make_noise_bound(anomaly.bound.rms).max);
  const Tensor limit = (apply(UnaryOp::abs, expected) + typical_magnitude) * max_error;
  Tensor is_correct = apply(BinaryOp::logical_or, apply(BinaryOp::equal, expected, result),
                            apply(BinaryOp::less_equal, apply(UnaryOp::abs, expected - result), limit));
  if (uses_whole_rows) is_correct = reduce(Reduction::minimum, is_correct, Shape{-1});
  if (!is_within_bound(compute_distance(anomaly.expected, where(is_correct, result, anomaly.expected)), anomaly.bound))
    return std::nullopt;
  anomaly.corrected = where(is_correct, anomaly.expected, result).with_type(result.type());
  return anomaly;
}

bool are_incorrect_elements_padded(const RuntimeCheckState& state, std::span<const Anomaly* const> anomalies,
                                   bool uses_whole_rows) {
  std::vector<Anomaly> isolated_anomalies;
  std::vector<const Anomaly*> pointers;
  isolated_anomalies.reserve(anomalies.size());
  for (const Anomaly* anomaly : anomalies) {
    std::optional<Anomaly> isolated_anomaly = isolate_incorrect_elements(*anomaly, uses_whole_rows);
    if (!isolated_anomaly) return false;
    pointers.push_back(&isolated_anomalies.emplace_back(*std::move(isolated_anomaly)));
  }
  return state.measure_output_error(pointers).value_or(HUGE_VAL) <= get_float32_error_allowance();
}

}  // namespace

bool are_errors_confined_to_padding(const RuntimeCheckState& state, std::span<const Anomaly* const> anomalies) {
  return !state.instance.mask.real_positions.empty() && (are_incorrect_elements_padded(state, anomalies, false) ||
                                                         are_incorrect_elements_padded(state, anomalies, true));
}

void remove_padded_anomalies(const RuntimeCheckState& state, std::vector<Anomaly>& anomalies) {
  std::erase_if(anomalies, [&](const Anomaly& anomaly) {
    const Anomaly* const group[] = {&anomaly};
    return are_errors_confined_to_padding(state, group);
  });
}

}  // namespace tensorblame
