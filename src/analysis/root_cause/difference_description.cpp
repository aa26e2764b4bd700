#include "analysis/root_cause/difference_description.h"

#include <algorithm>
#include <cmath>

#include "analysis/core/layout.h"
#include "analysis/root_cause/diagnostics.h"
#include "kernels/convert.h"
#include "kernels/elementwise.h"
#include "kernels/reduce.h"
#include "kernels/statistics.h"
#include "numerics/error_model.h"
#include "numerics/rescaling.h"
#include "numerics/scaled_distance.h"
#include "numerics/tensor_sample.h"

namespace tensorblame {
namespace {

Diagnostic describe_rescaling(const Rescaling& rescaling, const Tensor& expected, const Diagnostic& baseline) {
  if (rescaling.axis) return diagnostics::kPerAxisRescaledTensor({baseline}, *rescaling.axis);
  const bool has_offset =
      std::abs(rescaling.offset) >
      kMinSignificantRelativeError * TensorSample(expected).get_typical_magnitude() * std::abs(rescaling.scale);
  if (!has_offset) return diagnostics::kScaledTensor({baseline}, rescaling.scale);
  if (std::abs(rescaling.scale - 1) < kMinSignificantRelativeError)
    return diagnostics::kOffsetTensor({baseline}, rescaling.offset);
  return diagnostics::kScaledAndOffsetTensor({baseline}, rescaling.scale, rescaling.offset);
}

}  // namespace

std::optional<Diagnostic> describe_relation(const Tensor& expected, const Tensor& actual, const ErrorBound& error_bound,
                                            const Diagnostic& baseline) {
  const TensorSample sample(actual);
  const auto matches_actual = [&](const Tensor& view) {
    return compute_sample_error(TensorSample(view), sample) <= error_bound.max_error() &&
           tensors_match(view, actual, error_bound);
  };
  if (matches_actual(Tensor::scalar(0).broadcast_to(actual.shape()))) return diagnostics::kAllZeros();
  for (const LayoutTransform& layout : enumerate_transpositions(expected.shape(), actual.shape())) {
    if (matches_actual(layout.apply(expected))) return diagnostics::kTransposedTensor({baseline});
  }
  for (int axis = 0; axis < expected.rank(); ++axis) {
    const int64_t size = expected.size(axis);
    if (size > 1 && matches_actual(expected.slice(axis, size - 1, size, -1))) {
      return diagnostics::kReversedTensor({baseline}, axis);
    }
  }
  if (const std::optional<Rescaling> rescaling = find_rescaling(expected, actual, error_bound)) {
    return describe_rescaling(*rescaling, expected, baseline);
  }
  // Compare sums of squares, because a softmax or normalisation makes the sums constant.
  const Tensor expected_squares = as_floats(expected) * expected;
  const Tensor actual_squares = as_floats(actual) * actual;
  for (int64_t axis = 0; axis < expected.rank(); ++axis) {
    const auto reduce_axis = [&](Reduction reduction, const Tensor& tensor) {
      return reduce(reduction, tensor, {&axis, 1});
    };
    if (expected.size(axis) > 1 &&
        tensors_match(reduce_axis(Reduction::sum, expected_squares), reduce_axis(Reduction::sum, actual_squares),
                      error_bound) &&
        tensors_match(reduce_axis(Reduction::maximum, expected), reduce_axis(Reduction::maximum, actual),
                      error_bound) &&
        tensors_match(reduce_axis(Reduction::minimum, expected), reduce_axis(Reduction::minimum, actual),
                      error_bound)) {
      return diagnostics::kPermutedTensor({baseline}, axis);
    }
  }
  return std::nullopt;
}

Diagnostic describe_mismatch(const Tensor& expected, const Tensor& actual) {
  const double roundoff = std::max(get_unit_roundoff(expected.storage()), get_unit_roundoff(actual.storage()));
  const Statistics statistics = compute_statistics(
      expected, actual,
      {.rtol = kRoundoffsPerUlp * roundoff, .atol = kRoundoffsPerUlp * get_unit_roundoff(DType::f32)});
  const int64_t mismatch_count = statistics.count - statistics.matching;
  if (statistics.unequal_nonfinite > 0)
    return diagnostics::kNonfiniteElementMismatch(mismatch_count, statistics.count, statistics.unequal_nonfinite);
  return diagnostics::kElementMismatch(mismatch_count, statistics.count, statistics.max_abs_diff);
}

Diagnostic describe_values(const Tensor& tensor) {
  if (is_float(tensor.storage())) {
    const std::vector<double> values = to_floats(tensor);
    return values.size() == 1 ? diagnostics::kFloatScalar(values.front()) : diagnostics::kFloatList(values);
  }
  const std::vector<int64_t> values = to_ints(tensor);
  return values.size() == 1 ? diagnostics::kIntegerScalar(values.front()) : diagnostics::kIntegerList(values);
}

Diagnostic describe_operand(const ValueInfo& value) {
  if (!value.constant) return diagnostics::kComputedOperand(value.name);
  if (value.constant.count() == 1) return describe_values(value.constant);
  return diagnostics::kConstantOperand(value.name, value.constant.shape());
}

Diagnostic describe_op_types(std::span<const Node* const> nodes) {
  constexpr size_t kMaxListedOperators = 12;
  if (nodes.empty()) return diagnostics::kEmptyOperatorList();
  std::vector<std::string> op_types;
  const bool is_long = nodes.size() > kMaxListedOperators;
  const bool has_computation =
      std::ranges::any_of(nodes, [](const Node* node) { return !node->has_trait(kDataMovement); });
  for (const Node* node : nodes) {
    const bool is_omitted =
        (has_computation && node->has_trait(kDataMovement)) || std::ranges::count(op_types, node->op_type) > 0;
    if (!is_long || !is_omitted) op_types.push_back(node->op_type);
  }
  return diagnostics::kOperatorList(op_types);
}

}  // namespace tensorblame
