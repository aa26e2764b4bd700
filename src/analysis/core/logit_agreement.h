#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "tensor/tensor.h"
#include "tensorblame/report.h"

// The metrics of a language model's logits.
namespace tensorblame {

// Compares each row of two finite tensors of shape [1, positions, vocabulary].
std::vector<PositionAgreement> compare_positions(const Tensor& expected, const Tensor& actual);

// The agreement of the logits over the prompt and the decode steps of one sample.
struct LogitSummary {
  std::vector<int64_t> output_indices;  // in Report::outputs, one for each step
  int64_t position_count = 0;
  double top1 = 0;
  double kl_divergence = 0;  // the mean over positions
  // The first position at which the top token changes beyond a near-tie, or at which a defect or a loss of precision
  // causes more error than rounding explains.
  std::optional<int64_t> first_divergent_position;
  PositionAgreement first_divergence;
};

// Returns the summary of the sample with the largest KL divergence, or nullopt if no output has `positions`.
std::optional<LogitSummary> summarise_logits(const Report& report);

}  // namespace tensorblame
