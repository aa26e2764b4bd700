#include "analysis/mixed_precision/search.h"

#include <algorithm>
#include <functional>
#include <memory>
#include <numeric>
#include <set>

#include "analysis/mixed_precision/ranking.h"
#include "numerics/error_limits.h"
#include "numerics/relative_error.h"
#include "numerics/search_limits.h"

namespace tensorblame::repair {
namespace {

// Step sizes of the selection. Its result is checked against the budgets, so they affect only its size and run count.
constexpr double kTargetSquaredBudgetRatio = 0.9;    // below 1, because the scores are estimates
constexpr double kMinTargetScoreFactor = 0.25;       // limits the reduction of the target after a failed check
constexpr double kMinBudgetRatioForReranking = 1.5;  // above this, the losses are ranked again on the failing sample

using LossList = std::vector<const PrecisionLoss*>;

class AssignmentSearch {
 public:
  AssignmentSearch(const RangeProfile& profile, const std::vector<PrecisionLoss>& losses,
                   AssignmentEvaluator& evaluator, const std::vector<double>& budgets, double headroom)
      : profile_(profile),
        evaluator_(evaluator),
        budgets_(budgets),
        sample_order_(evaluator.validation_samples().size()) {
    std::iota(sample_order_.begin(), sample_order_.end(), 0);
    for (const PrecisionLoss& loss : losses) {
      all_losses_.push_back(&loss);
      if (headroom > 1 && has_insufficient_headroom(profile, loss, headroom)) required_losses_.push_back(&loss);
    }
  }

  AssignmentSearchResult run_search() {
    evaluator_.set_stage("testing out-of-range tensors");
    if (!check_budgets(build_assignment({}), true)) {
      std::ranges::copy_if(all_losses_, std::back_inserter(selected_losses_), &PrecisionLoss::is_out_of_range);
      if (!check_budgets(build_assignment(selected_losses_), true) && !select_largest_losses())
        return {.assignment = build_assignment(all_losses_)};
      evaluator_.set_stage("pruning negligible losses");
      remove_negligible_kinds();
      extend_regions_for_headroom();
    }
    evaluator_.set_stage("pruning regions");
    return prune_regions();
  }

 private:
  struct BudgetViolation {
    double error = 0;  // the maximum output error
    double score = 0;  // the maximum ratio of an error to its budget
  };

  PrecisionAssignment build_assignment(const LossList& losses) const {
    PrecisionAssignment assignment{std::vector<bool>(profile_.graph().nodes.size())};
    for (const LossList* list : {&losses, &required_losses_}) {
      for (const PrecisionLoss* loss : *list) {
        for (const NodeId id : loss->required_nodes) assignment.high_precision[id] = true;
      }
    }
    return assignment;
  }

  // Returns whether all samples are within budget. Moves a failing sample to the front, since that sample is likely to
  // fail again.
  bool check_budgets(const PrecisionAssignment& assignment, bool save_checkpoints = false) {
    for (auto sample = sample_order_.begin(); sample != sample_order_.end(); ++sample) {
      const std::vector<double> errors =
          compute_output_errors(evaluator_.validation_samples()[*sample].expected,
                                evaluator_.run_assignment(assignment, *sample, save_checkpoints));
      if (!exceeds_limits(errors, budgets_)) continue;
      last_violation_ = {get_max_error(errors), compute_budget_ratio(errors, budgets_)};
      std::rotate(sample_order_.begin(), sample, sample + 1);
      return false;
    }
    return true;
  }

  // Selects the losses with the largest error per node until all outputs are within budget.
  bool select_largest_losses() {
    evaluator_.set_stage("measuring the error of each tensor");
    const size_t first_sample = sample_order_.front();
    const PrecisionAssignment baseline = build_assignment(all_losses_);
    if (!check_budgets(baseline, true)) return false;
    const auto create_ranking = [&](size_t sample) {
      const std::vector<bool> high_precision = build_assignment(selected_losses_).high_precision;
      LossList remaining_losses = all_losses_;
      std::erase_if(remaining_losses, [&](const PrecisionLoss* loss) {
        return std::ranges::all_of(loss->required_nodes, [&](NodeId id) { return high_precision[id]; });
      });
      return std::make_unique<LossRanking>(evaluator_, sample, baseline, std::move(remaining_losses), budgets_);
    };
    std::unique_ptr<LossRanking> ranking = create_ranking(first_sample);
    for (double target_score = kTargetSquaredBudgetRatio; !ranking->is_empty();) {
      do {
        append(selected_losses_, ranking->pop_largest_losses(build_assignment(selected_losses_).high_precision));
      } while (!ranking->is_empty() && ranking->get_total_squared_score() > target_score);
      if (check_budgets(build_assignment(selected_losses_))) break;
      // A quantiser that saturates on one sample may cause no error on another.
      const bool needs_reranking =
          sample_order_.front() != ranking->sample_index() && last_violation_.score > kMinBudgetRatioForReranking;
      if (needs_reranking) ranking = create_ranking(sample_order_.front());
      target_score = needs_reranking
                         ? kTargetSquaredBudgetRatio
                         : ranking->get_total_squared_score() *
                               std::max(kTargetSquaredBudgetRatio / (last_violation_.score * last_violation_.score),
                                        kMinTargetScoreFactor);
    }
    check_budgets(build_assignment(selected_losses_), true);
    remove_smallest_losses();
    return true;
  }

  bool try_remove_losses(const std::function<bool(const PrecisionLoss*)>& should_remove) {
    LossList remaining_losses = selected_losses_;
    std::erase_if(remaining_losses, should_remove);
    if (build_assignment(remaining_losses).high_precision != build_assignment(selected_losses_).high_precision &&
        !check_budgets(build_assignment(remaining_losses)))
      return false;
    selected_losses_ = std::move(remaining_losses);
    return true;
  }

  void remove_smallest_losses() {
    int failure_count = 0;
    const LossList candidates(selected_losses_.rbegin(), selected_losses_.rend());
    for (const PrecisionLoss* loss : candidates) {
      if (loss->is_out_of_range() || failure_count == kMaxFailedRemovalCount) break;
      failure_count += try_remove_losses([&](const PrecisionLoss* other) { return other == loss; }) ? 0 : 1;
    }
  }

  // Masks and very small constants are out of range in most models but rarely affect outputs. One run tests each kind.
  void remove_negligible_kinds() {
    const auto get_group_key = [&](const PrecisionLoss* loss) {
      const NodeId producer = profile_.graph().values[loss->value].producer;
      const bool by_operator = loss->kind != PrecisionLoss::Kind::mask && producer != kNoNode;
      return std::pair(loss->kind, by_operator ? profile_.graph().nodes[producer].op_type : "");
    };
    std::set<std::pair<PrecisionLoss::Kind, std::string>, std::greater<>> kinds;
    for (const PrecisionLoss* loss : selected_losses_) {
      if (loss->is_out_of_range()) kinds.insert(get_group_key(loss));
    }
    for (const auto& kind : kinds)
      try_remove_losses([&](const PrecisionLoss* loss) { return get_group_key(loss) == kind; });
  }

  // Extends each region whose output is close to overflow to that output's consumers. Adds no new region.
  void extend_regions_for_headroom() {
    LossList extended_losses = selected_losses_;
    std::vector<bool> high_precision = build_assignment(extended_losses).high_precision;
    for (const PrecisionLoss* loss : all_losses_) {
      const NodeId producer = profile_.graph().values[loss->value].producer;
      if (producer == kNoNode || !high_precision[producer] ||
          !has_insufficient_headroom(profile_, *loss, kSafeHeadroom))
        continue;
      extended_losses.push_back(loss);
      for (const NodeId id : loss->required_nodes) high_precision[id] = true;
    }
    if (high_precision != build_assignment(selected_losses_).high_precision &&
        check_budgets(build_assignment(extended_losses), true))
      selected_losses_ = std::move(extended_losses);
  }

  // Removes unnecessary regions in reverse order, so that each run can resume from a checkpoint. A removal changes the
  // effect of the other regions, so the loop ends only after every remaining region has failed a consecutive removal
  // attempt.
  AssignmentSearchResult prune_regions() {
    AssignmentSearchResult result{.meets_budget = true, .assignment = build_assignment(selected_losses_)};
    const std::vector<bool> required_mask = build_assignment({}).high_precision;
    for (std::vector<NodeId>& nodes : find_connected_regions(profile_, result.assignment.high_precision))
      result.regions.push_back({std::move(nodes)});
    std::vector<SelectedRegion>& regions = result.regions;
    for (size_t necessary_count = 0, index = 0; necessary_count < regions.size();) {
      if (index == 0) {
        check_budgets(result.assignment, true);
        index = regions.size();
      }
      SelectedRegion& region = regions[--index];
      PrecisionAssignment reduced_assignment = result.assignment;
      for (const NodeId id : region.nodes) reduced_assignment.high_precision[id] = false;
      const bool is_required = std::ranges::any_of(region.nodes, [&](NodeId id) { return required_mask[id]; });
      if (is_required || !check_budgets(reduced_assignment)) {
        region.error_if_removed = is_required ? 0 : last_violation_.error;
        ++necessary_count;
        continue;
      }
      result.assignment = std::move(reduced_assignment);
      regions.erase(regions.begin() + static_cast<std::ptrdiff_t>(index));
      necessary_count = 0;
    }
    append(selected_losses_, required_losses_);
    for (SelectedRegion& region : regions) {
      const auto is_in_region = [&](NodeId id) { return std::ranges::binary_search(region.nodes, id); };
      region.cause = *std::ranges::find_if(selected_losses_, [&](const PrecisionLoss* loss) {
        return std::ranges::any_of(loss->required_nodes, is_in_region);
      });
    }
    return result;
  }

  const RangeProfile& profile_;
  AssignmentEvaluator& evaluator_;
  const std::vector<double>& budgets_;
  std::vector<size_t> sample_order_;
  LossList all_losses_;
  LossList required_losses_;
  LossList selected_losses_;  // out-of-range losses, then the others by descending error
  BudgetViolation last_violation_;
};

}  // namespace

bool has_insufficient_headroom(const RangeProfile& profile, const PrecisionLoss& loss, double headroom) {
  return loss.kind != PrecisionLoss::Kind::mask && loss.kind != PrecisionLoss::Kind::quantiser &&
         !profile.graph().values[loss.value].constant &&
         profile.loss(loss.value).max_abs_value * headroom > get_dtype_info(profile.low_type()).highest;
}

AssignmentSearchResult search_assignment(const RangeProfile& profile, const std::vector<PrecisionLoss>& losses,
                                         AssignmentEvaluator& evaluator, const std::vector<double>& budgets,
                                         double headroom) {
  return AssignmentSearch(profile, losses, evaluator, budgets, headroom).run_search();
}

}  // namespace tensorblame::repair
