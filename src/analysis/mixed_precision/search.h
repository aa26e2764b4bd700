#pragma once

#include <optional>
#include <vector>

#include "analysis/mixed_precision/assignment_evaluator.h"
#include "analysis/mixed_precision/losses.h"

namespace tensorblame::repair {

// A value within this factor of overflow gets a note, and extends a region that ends in it.
inline constexpr double kSafeHeadroom = 4;

bool has_insufficient_headroom(const RangeProfile& profile, const PrecisionLoss& loss, double headroom);

struct SelectedRegion {
  std::vector<NodeId> nodes;
  const PrecisionLoss* cause = nullptr;
  double error_if_removed = 0;  // zero for a region that only provides headroom
};

struct AssignmentSearchResult {
  bool meets_budget = false;
  PrecisionAssignment assignment;  // eliminates all losses if `meets_budget` is false
  std::vector<SelectedRegion> regions;
};

// Finds a small set of high-precision nodes such that each output is within its entry of `budgets` on every sample.
// Values with less than `headroom` are always included. No other region of the result can be removed.
AssignmentSearchResult search_assignment(const RangeProfile& profile, const std::vector<PrecisionLoss>& losses,
                                         AssignmentEvaluator& evaluator, const std::vector<double>& budgets,
                                         double headroom);

}  // namespace tensorblame::repair
