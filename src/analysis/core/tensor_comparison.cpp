#include "analysis/core/tensor_comparison.h"

#include <cmath>

#include "analysis/core/diagnostics.h"
#include "analysis/core/logit_agreement.h"
#include "analysis/core/waveform_detection.h"
#include "kernels/convert.h"
#include "kernels/statistics.h"
#include "numerics/output_error.h"
#include "numerics/relative_error.h"

namespace tensorblame {

bool is_score_tensor(const Tensor& tensor, const std::string& name) {
  if (!is_float(tensor.type()) || tensor.rank() == 0 || tensor.size(-1) < 2 || tensor.count() == 0) return false;
  const auto name_contains = [&](std::string_view keyword) { return name.find(keyword) != std::string::npos; };
  if (name_contains("logit")) return true;
  return tensor.rank() == 2 && !name_contains("embed") && !name_contains("pool") && !name_contains("hidden") &&
         !name_contains("prob") && !is_waveform(tensor, name);
}

TensorComparison compare_tensors(const NamedTensor& expected, const NamedTensor& actual, const Gate& gate,
                                 bool is_output) {
  Tolerance tolerance;
  if (gate.rtol || gate.atol) tolerance = {gate.rtol.value_or(0), gate.atol.value_or(0)};
  const Tensor reshaped_expected = reshape(expected.tensor, actual.tensor.shape());
  TensorComparison result{.name = actual.name,
                          .reference_name = expected.name,
                          .statistics = compute_statistics(reshaped_expected, actual.tensor, tolerance)};
  const Statistics& statistics = result.statistics;
  const bool is_finite = statistics.expected_nans + statistics.actual_nans + statistics.expected_infinities +
                             statistics.actual_infinities ==
                         0;
  result.needed_tolerance = compute_required_tolerance(statistics);
  if (is_output) result.output_error = compute_output_error(reshaped_expected, actual.tensor);
  if (is_output && is_finite && is_score_tensor(actual.tensor, expected.name + ' ' + actual.name)) {
    result.scores = compare_scores(expected.tensor, actual.tensor);
    if (actual.tensor.rank() == 3 && actual.tensor.size(0) == 1)
      result.positions = compare_positions(reshaped_expected, actual.tensor);
  }
  return result;
}

double get_reported_error(const TensorComparison& comparison) {
  const Statistics& statistics = comparison.statistics;
  return statistics.unequal_nonfinite > 0 ? HUGE_VAL : comparison.output_error.value_or(statistics.relative_error);
}

Diagnostics check_gate(const TensorComparison& output, const Gate& gate) {
  const Statistics& statistics = output.statistics;
  Diagnostics failures;
  if ((gate.rtol || gate.atol) && statistics.matching < statistics.count) {
    failures.push_back(diagnostics::kToleranceExceeded(output.name, statistics.count - statistics.matching,
                                                       statistics.count, statistics.tolerance.rtol,
                                                       statistics.tolerance.atol));
  }
  const bool has_pcc = statistics.pcc && statistics.unequal_nonfinite == 0 && statistics.actual_nans == 0;
  if (gate.min_pcc && !(has_pcc && *statistics.pcc >= *gate.min_pcc)) {
    failures.push_back(has_pcc ? diagnostics::kPccBelowMinimum(output.name, *statistics.pcc, *gate.min_pcc)
                               : diagnostics::kPccUndefined(output.name));
  }
  return failures;
}

}  // namespace tensorblame
