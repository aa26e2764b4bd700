#include "analysis/runtime_verification/anomaly_description.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <set>
#include <string>

#include "analysis/core/layout.h"
#include "analysis/root_cause/diagnostics.h"
#include "analysis/root_cause/difference_description.h"
#include "analysis/runtime_verification/diagnostics.h"
#include "kernels/convert.h"
#include "kernels/elementwise.h"
#include "kernels/reduce.h"
#include "kernels/statistics.h"
#include "numerics/kernel_noise.h"
#include "numerics/scaled_distance.h"
#include "numerics/tensor_reductions.h"
#include "numerics/tensor_sample.h"

namespace tensorblame {
namespace {

// These select the evidence of a finding. No verdict depends on them.
constexpr double kErrorExtentDivisor = 300;      // ratio of the maximum error to the smallest error that is listed
constexpr size_t kMaxErrorExtentIndexCount = 3;  // of one axis
constexpr size_t kErrorExtentIndexDivisor = 2;   // minimum ratio of the size of an axis to its listed indices
constexpr double kMinReportedBoundRatio = 2;     // of the maximum error to its rounding bound

// Returns the indices at which the error is concentrated, such as a border or one direction of a recurrent layer.
Diagnostics find_error_extent(const Tensor& expected, const Tensor& observed, double max_error) {
  const Tensor error = apply(UnaryOp::abs, as_floats(expected) - observed);
  Diagnostics axes;
  for (int axis = 0; axis < error.rank(); ++axis) {
    const Shape other_axes = get_axes_except(error.rank(), axis);
    Shape error_indices;
    const std::vector<double> max_errors = to_floats(reduce(Reduction::maximum, error, other_axes));
    for (size_t index = 0; index < max_errors.size(); ++index) {
      if (max_errors[index] > max_error / kErrorExtentDivisor) error_indices.push_back(static_cast<int64_t>(index));
    }
    if (!error_indices.empty() && error_indices.size() <= kMaxErrorExtentIndexCount &&
        kErrorExtentIndexDivisor * error_indices.size() <= max_errors.size()) {
      axes.push_back(error_indices.size() == 1 ? diagnostics::kAxisIndex(axis, error_indices.front())
                                               : diagnostics::kAxisIndices(axis, error_indices));
    }
  }
  return axes;
}

// The anomalies of one kind and format.
struct AnomalySummary {
  std::set<std::string> op_types;
  const Node* first_node = nullptr;
  int64_t count = 0;
  double max_error = 0;
};

Diagnostic describe_affected_nodes(const AnomalySummary& summary) {
  if (summary.count == 1) return diagnostics::kSingleNode(summary.first_node->op_type, summary.first_node->name);
  return diagnostics::kNodeGroup(summary.count, {summary.op_types.begin(), summary.op_types.end()});
}

}  // namespace

Diagnostics describe_error(const Anomaly& anomaly) {
  if (!anomaly.expected) return {diagnostics::kEstimatedKernelError(anomaly.error.rms)};
  if (anomaly.expected.shape() != anomaly.observed.shape()) {
    return {diagnostics::kOutputShapeMismatch(anomaly.observed.shape(), anomaly.expected.shape())};
  }
  const Tensor& observed = anomaly.get_unexplained_result();
  const Statistics statistics = compute_statistics(anomaly.expected, observed);
  if (statistics.unequal_nonfinite > 0) {
    return {diagnostics::kNonfiniteKernelError(statistics.unequal_nonfinite, statistics.worst_index,
                                               statistics.worst_actual, statistics.worst_expected)};
  }
  Diagnostics evidence = {diagnostics::kKernelError(statistics.relative_error, statistics.worst_index,
                                                    statistics.worst_actual, statistics.worst_expected)};
  if (const double bound_ratio = anomaly.error.max / anomaly.bound.max;
      bound_ratio >= kMinReportedBoundRatio && std::isfinite(bound_ratio)) {
    evidence.push_back(diagnostics::kRoundingBoundRatio(std::llround(bound_ratio)));
  }
  if (TensorSample(anomaly.expected).is_uniform()) return evidence;
  if (const auto relation = describe_relation(anomaly.expected, observed, ErrorBound(anomaly.bound.rms),
                                              diagnostics::kExpectedBaseline())) {
    evidence.push_back(diagnostics::kResultDifference({*relation}));
  } else if (const Diagnostics axes = find_error_extent(anomaly.expected, observed, statistics.max_abs_diff);
             !axes.empty()) {
    evidence.push_back(diagnostics::kErrorExtent(axes));
  }
  return evidence;
}

Diagnostic describe_narrow_format(NarrowFormat format) {
  switch (format) {
    case NarrowFormat::bfloat16:
      return diagnostics::kFormatBfloat16();
    case NarrowFormat::float16_or_tf32:
      return diagnostics::kFormatFloat16OrTf32();
    case NarrowFormat::int8_activations:
      return diagnostics::kFormatInt8Activations();
    case NarrowFormat::int16_sums:
      return diagnostics::kFormatInt16Sums();
    case NarrowFormat::truncated_integers:
      return diagnostics::kFormatTruncatedIntegers();
    case NarrowFormat::int8_weights:
      break;
  }
  return diagnostics::kFormatInt8Weights();
}

Diagnostics describe_imprecision(const Graph& graph, std::span<const Anomaly> anomalies, const Diagnostic& device) {
  std::map<std::pair<Anomaly::Kind, NarrowFormat>, AnomalySummary> summaries;
  for (const Anomaly& anomaly : anomalies) {
    if (anomaly.kind == Anomaly::Kind::incorrect) continue;
    if (anomaly.kind == Anomaly::Kind::approximate && anomaly.relative_error <= get_float32_error_allowance()) continue;
    AnomalySummary& summary = summaries[{anomaly.kind, anomaly.format}];
    const Node& node = graph.nodes[anomaly.region.back()];
    if (summary.count++ == 0) summary.first_node = &node;
    summary.op_types.insert(node.op_type);
    summary.max_error = std::max(summary.max_error, anomaly.relative_error);
  }
  Diagnostics notes;
  for (const auto& [key, summary] : summaries) {
    const Diagnostics nodes = {describe_affected_nodes(summary)};
    if (key.first == Anomaly::Kind::narrower_format) {
      notes.push_back(diagnostics::kNarrowerFormat({device}, {describe_narrow_format(key.second)}, nodes));
    } else if (key.first == Anomaly::Kind::approximate) {
      notes.push_back(diagnostics::kApproximateKernel({device}, summary.max_error, nodes));
    } else {
      notes.push_back(diagnostics::kImplementationDefinedResult({device}, nodes));
    }
  }
  return notes;
}

}  // namespace tensorblame
