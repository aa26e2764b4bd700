#include "analysis/core/logit_agreement.h"

#include <algorithm>
#include <utility>

#include "graph/generation.h"
#include "kernels/convert.h"
#include "kernels/ordering.h"
#include "kernels/statistics.h"
#include "numerics/error_model.h"
#include "numerics/output_error.h"

namespace tensorblame {
namespace {

// Returns `first_index`, followed by the indices of the same output in later decode steps.
std::vector<int64_t> list_step_outputs(const std::vector<TensorComparison>& outputs, int64_t first_index) {
  const TensorComparison& first = outputs[first_index];
  std::vector<int64_t> indices = {first_index};
  for (int64_t index = first_index + 1; index < std::ssize(outputs) && outputs[index].sample == first.sample; ++index) {
    if (outputs[index].name == get_step_name(first.name, std::ssize(indices))) indices.push_back(index);
  }
  return indices;
}

bool is_divergent(const Report& report, const TensorComparison& output, const PositionAgreement& position) {
  if (position.expected_token != position.actual_token && !position.is_near_tie) return true;
  const double noise_limit = std::max(kNoiseMargin * output.rounding_floor.value_or(0), kMinSignificantRelativeError);
  return !report.findings.empty() && position.centred_error > noise_limit;
}

LogitSummary summarise_sequence(const Report& report, int64_t first_index) {
  LogitSummary summary{.output_indices = list_step_outputs(report.outputs, first_index)};
  for (const int64_t index : summary.output_indices) {
    for (const PositionAgreement& position : report.outputs[index].positions) {
      if (!summary.first_divergent_position && is_divergent(report, report.outputs[index], position)) {
        summary.first_divergent_position = summary.position_count;
        summary.first_divergence = position;
      }
      ++summary.position_count;
      summary.top1 += position.expected_token == position.actual_token ? 1 : 0;
      summary.kl_divergence += position.kl_divergence;
    }
  }
  summary.top1 /= static_cast<double>(summary.position_count);
  summary.kl_divergence /= static_cast<double>(summary.position_count);
  return summary;
}

}  // namespace

std::vector<PositionAgreement> compare_positions(const Tensor& expected, const Tensor& actual) {
  std::vector<PositionAgreement> positions;
  for (int64_t index = 0; index < actual.size(1); ++index) {
    const Tensor expected_row = expected.slice(1, index, 1);
    const Tensor actual_row = actual.slice(1, index, 1);
    const ScoreAgreement scores = compare_scores(expected_row, actual_row);
    const int64_t expected_token = to_int(find_extremum_index(expected_row, 2, true));
    const int64_t actual_token = scores.top1 == 1 ? expected_token : to_int(find_extremum_index(actual_row, 2, true));
    positions.push_back(
        {.expected_token = expected_token,
         .actual_token = actual_token,
         .is_near_tie = actual_token != expected_token && compute_top1_agreement(expected_row, actual_row) == 1,
         .kl_divergence = scores.kl_divergence,
         .centred_error = scores.centred_error});
  }
  return positions;
}

std::optional<LogitSummary> summarise_logits(const Report& report) {
  std::optional<LogitSummary> worst;
  int previous_sample = -1;
  for (int64_t index = 0; index < std::ssize(report.outputs); ++index) {
    const TensorComparison& output = report.outputs[index];
    if (output.positions.empty() || output.sample == previous_sample) continue;
    previous_sample = output.sample;
    LogitSummary summary = summarise_sequence(report, index);
    if (!worst || summary.kl_divergence > worst->kl_divergence) worst = std::move(summary);
  }
  return worst;
}

}  // namespace tensorblame
