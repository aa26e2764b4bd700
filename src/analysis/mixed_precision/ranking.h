#pragma once

#include <span>
#include <vector>

#include "analysis/mixed_precision/assignment_evaluator.h"
#include "analysis/mixed_precision/losses.h"

namespace tensorblame::repair {

// Ranks losses by their isolated output error. Independent errors add in quadrature, so the ranking measures groups of
// losses and bisects only the groups with a large error.
class LossRanking {
 public:
  // `baseline` eliminates all `losses`, and is the assignment for which `evaluator` holds checkpoints.
  LossRanking(AssignmentEvaluator& evaluator, size_t sample_index, PrecisionAssignment baseline,
              std::vector<const PrecisionLoss*> losses, std::vector<double> budgets);

  size_t sample_index() const { return sample_index_; }
  bool is_empty() const { return groups_.empty(); }
  // Returns the sum of the squared scores of the remaining losses.
  double get_total_squared_score() const;
  // Removes and returns the loss with the largest error per node added to `high_precision`. After the run limit is
  // reached, returns all losses of one group.
  std::vector<const PrecisionLoss*> pop_largest_losses(const std::vector<bool>& high_precision);

 private:
  using LossSpan = std::span<const PrecisionLoss* const>;
  struct LossGroup {
    LossSpan losses;
    double squared_score;
  };

  LossGroup measure_group(LossSpan losses);

  AssignmentEvaluator& evaluator_;
  size_t sample_index_;
  PrecisionAssignment baseline_;
  std::vector<const PrecisionLoss*> losses_;
  std::vector<double> budgets_;
  Outputs baseline_outputs_;
  std::vector<LossGroup> groups_;
  int run_count_ = 0;
};

}  // namespace tensorblame::repair
