#include "analysis/mixed_precision/ranking.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "numerics/error_limits.h"
#include "numerics/relative_error.h"
#include "numerics/search_limits.h"

namespace tensorblame::repair {
namespace {

// The divisor of the score of a group that adds no node, which ranks that group first.
constexpr double kMinAddedNodeCount = 0.01;
// A remainder below a group's score divided by this is unreliable, and is measured directly.
constexpr double kRemainingScoreDivisor = 4;

}  // namespace

LossRanking::LossRanking(AssignmentEvaluator& evaluator, size_t sample_index, PrecisionAssignment baseline,
                         std::vector<const PrecisionLoss*> losses, std::vector<double> budgets)
    : evaluator_(evaluator),
      sample_index_(sample_index),
      baseline_(std::move(baseline)),
      losses_(std::move(losses)),
      budgets_(std::move(budgets)),
      baseline_outputs_(evaluator.run_assignment(baseline_, sample_index)) {
  if (!losses_.empty()) groups_ = {measure_group(losses_)};
}

LossRanking::LossGroup LossRanking::measure_group(LossSpan losses) {
  ++run_count_;
  PrecisionAssignment assignment = baseline_;
  for (const PrecisionLoss* loss : losses) {
    if (loss->quantisers.empty()) assignment.rounded_values.push_back(loss->value);
    for (const NodeId id : loss->quantisers) assignment.high_precision[id] = false;
  }
  return {losses,
          std::pow(compute_budget_ratio(
                       compute_output_errors(baseline_outputs_, evaluator_.run_assignment(assignment, sample_index_)),
                       budgets_),
                   2)};
}

double LossRanking::get_total_squared_score() const {
  double total = 0;
  for (const LossGroup& group : groups_) total += group.squared_score;
  return total;
}

std::vector<const PrecisionLoss*> LossRanking::pop_largest_losses(const std::vector<bool>& high_precision) {
  // Estimates the score per node of a group's largest loss, between the group's total and its mean.
  const auto estimate_priority = [&](const LossGroup& group) {
    double added_node_count = 0;
    for (const PrecisionLoss* loss : group.losses) {
      added_node_count += static_cast<double>(
          std::ranges::count_if(loss->required_nodes, [&](NodeId id) { return !high_precision[id]; }));
    }
    return group.squared_score * std::sqrt(group.losses.size()) / std::max(added_node_count, kMinAddedNodeCount);
  };
  while (!groups_.empty()) {
    const auto top_group = std::ranges::max_element(groups_, {}, estimate_priority);
    const LossGroup group = *top_group;
    groups_.erase(top_group);
    if (group.losses.size() == 1 || run_count_ >= kMaxLossRankingRunCount)
      return {group.losses.begin(), group.losses.end()};
    // The second half is cheaper to run. The first half's score is the remainder, unless the remainder is too small to
    // be reliable.
    const LossSpan first_half = group.losses.first(group.losses.size() / 2);
    groups_.push_back(measure_group(group.losses.subspan(first_half.size())));
    const double remaining_score = group.squared_score - groups_.back().squared_score;
    groups_.push_back(remaining_score > group.squared_score / kRemainingScoreDivisor
                          ? LossGroup{first_half, remaining_score}
                          : measure_group(first_half));
  }
  return {};
}

}  // namespace tensorblame::repair
