#include "analysis/activation_matching/mismatch_search.h"

#include <algorithm>
#include <cmath>

#include "analysis/activation_matching/match_candidates.h"
#include "analysis/activation_matching/slice_matching.h"
#include "analysis/activation_matching/substitution_trial.h"
#include "analysis/core/step_names.h"
#include "kernels/convert.h"
#include "numerics/rescaling.h"
#include "numerics/search_limits.h"
#include "numerics/tensor_sample.h"
#include "numerics/thresholds/matching.h"

namespace tensorblame {
namespace {

bool contains_value_id(const std::vector<ValueId>& ids, ValueId id) { return std::ranges::find(ids, id) != ids.end(); }

// Consecutive decode steps have similar tensors of equal shapes, which any later node would confirm as a match.
bool is_same_step(const IncrementalExecutor& reference, ValueId reference_id, const IncrementalExecutor& candidate,
                  ValueId candidate_id) {
  const auto get_step = [](const IncrementalExecutor& executor, ValueId id) {
    const bool is_computed = executor.producer(id) != kNoNode;
    return parse_step_number(is_computed ? executor.producer_node(id).name : executor.graph().values[id].name);
  };
  return get_step(reference, reference_id) == get_step(candidate, candidate_id);
}

// Returns true if `id` is a value-preserving copy of a live activation.
bool is_alias_of_live_input(const IncrementalExecutor& executor, ValueId id) {
  if (executor.producer(id) == kNoNode) return false;
  const Node& node = executor.producer_node(id);
  return is_value_preserving(node) && executor.is_activation(node.inputs[0]) && executor.is_live(node.inputs[0]);
}

// Two nodes of the same type that consume the same weight or activation are the same layer, even if their results
// differ.
bool have_equivalent_producers(IncrementalExecutor& reference, IncrementalExecutor& candidate, ValueId reference_id,
                               ValueId candidate_id) {
  if (get_producer_op_type(reference, reference_id) != get_producer_op_type(candidate, candidate_id)) return false;
  const auto get_input_buffers = [](IncrementalExecutor& executor, ValueId id) {
    std::vector<const Buffer*> buffers;
    const Node& node = executor.producer_node(id);
    for (const ValueId input : node.inputs) {
      if (input == kNoValue) continue;
      const bool is_weight = executor.category(input) == ValueCategory::weight && executor.producer(input) == kNoNode;
      const bool is_moved = node.has_trait(kDataMovement) && executor.is_paired(input) && executor.is_live(input);
      if (is_weight || is_moved) buffers.push_back(executor.get_tensor(input).buffer().get());
    }
    return buffers;
  };
  const std::vector<const Buffer*> candidate_buffers = get_input_buffers(candidate, candidate_id);
  return std::ranges::find_first_of(candidate_buffers, get_input_buffers(reference, reference_id)) !=
         candidate_buffers.end();
}

// Returns those of `reference_ids` that may correspond to candidate tensor `id`, most likely first.
std::vector<TensorMatch> rank_tensor_matches(IncrementalExecutor& reference, IncrementalExecutor& candidate, ValueId id,
                                             const std::set<ValueId>& reference_ids, bool may_transpose) {
  const TensorSample& candidate_sample = candidate.sample(id);
  // Relu is idempotent, so the output of a Relu would also appear to match the input of the corresponding Relu.
  const std::vector<NodeId>& consumers = candidate.graph().values[id].consumers;
  const Node* consumer = consumers.size() == 1 ? &candidate.graph().nodes[consumers[0]] : nullptr;
  const bool is_followed_by_clamp = consumer != nullptr && consumer->has_trait(kClamps);
  std::vector<std::pair<std::tuple<bool, bool, int, bool, int>, TensorMatch>> ranked_matches;
  for (const ValueId reference_id : reference_ids) {
    const TensorSample& reference_sample = reference.sample(reference_id);
    if (reference_sample.is_integer != candidate_sample.is_integer ||
        !is_same_step(reference, reference_id, candidate, id))
      continue;
    if (is_followed_by_clamp && reference.producer(reference_id) != kNoNode &&
        get_producer_op_type(reference, reference_id) == consumer->op_type)
      continue;
    const int depth_difference = std::abs(reference.unmatched_depth(reference_id) - candidate.unmatched_depth(id));
    const auto compute_rank = [&](bool is_similar, bool is_transposed) {
      return std::tuple(!is_similar, is_transposed, (depth_difference + kContractionDepth / 2) / kContractionDepth,
                        get_producer_op_type(reference, reference_id) != get_producer_op_type(candidate, id),
                        depth_difference);
    };
    const bool is_similar = compute_sample_correlation(candidate_sample, reference_sample) > kMinCorrelation ||
                            have_equivalent_producers(reference, candidate, reference_id, id);
    if (const int64_t period = candidate.get_interleaving_period(id);
        period != 0 && !is_alias_of_live_input(reference, reference_id)) {
      LayoutTransform layout{
          .from = reference_sample.shape, .to = candidate_sample.shape, .interleaving_period = period};
      const TensorSample interleaved_sample(layout.apply(reference.get_tensor(reference_id)));
      const bool is_correlated = compute_sample_correlation(candidate_sample, interleaved_sample) > kMinCorrelation;
      if (is_correlated || is_regrouping(reference_sample.shape, candidate_sample.shape))
        ranked_matches.emplace_back(compute_rank(is_correlated, false), TensorMatch{reference_id, std::move(layout)});
    }
    if (!is_alias_of_live_input(reference, reference_id) &&
        (is_similar || is_regrouping(reference_sample.shape, candidate_sample.shape))) {
      ranked_matches.emplace_back(
          compute_rank(is_similar, false),
          TensorMatch{reference_id, {.from = reference_sample.shape, .to = candidate_sample.shape}});
    }
    if (!may_transpose) continue;
    for (LayoutTransform& layout : enumerate_transpositions(reference_sample.shape, candidate_sample.shape)) {
      const bool is_correlated =
          compute_sample_correlation(candidate_sample, TensorSample(layout.apply(reference.get_tensor(reference_id)))) >
          kMinCorrelation;
      ranked_matches.emplace_back(compute_rank(is_correlated, !is_correlated),
                                  TensorMatch{reference_id, std::move(layout)});
    }
  }
  return select_top_matches(std::move(ranked_matches), kMaxTensorMatches);
}

// If a later scale partly cancels the scale of `first`, returns the mismatch after both: only the residual is the
// fault.
Mismatch find_residual_scale_mismatch(IncrementalExecutor& reference, IncrementalExecutor& candidate,
                                      NodeResultCache& node_cache, const Mismatch& first) {
  const auto is_proportional = [&](ValueId candidate_id, const TensorSample& reference_sample) {
    // Any two tensors that contain the same mask appear proportional.
    return std::ranges::none_of(candidate.sample(candidate_id).values, is_mask_value) &&
           std::abs(compute_sample_correlation(candidate.sample(candidate_id), reference_sample)) >
               kMinProportionalCorrelation;
  };
  if (first.reference_match.layout.slice ||
      !is_proportional(first.candidate, TensorSample(reference.get_matched_tensor(first.reference_match))))
    return first;
  const std::optional<Rescaling> scale = fit_rescaling(reference, candidate, first);
  if (!scale || scale->axis) return first;
  std::vector<ValueId> reference_descendants = reference.find_descendants(first.reference_match.matched_value);
  const std::vector<ValueId> candidate_descendants = candidate.find_descendants(first.candidate);
  std::ranges::reverse(reference_descendants);
  for (auto id = candidate_descendants.rbegin(); id != candidate_descendants.rend(); ++id) {
    for (const ValueId reference_id : reference_descendants) {
      const Shape& shape = candidate.sample(*id).shape;
      const TensorSample& reference_sample = reference.sample(reference_id);
      if (!candidate.is_live(*id) || candidate.is_paired(*id) || !reference.is_live(reference_id) ||
          remove_unit_axes(reference_sample.shape) != remove_unit_axes(shape) ||
          !is_proportional(*id, reference_sample)) {
        continue;
      }
      Mismatch last{*id, candidate.encode_match(*id, {reference_id, {.from = reference_sample.shape, .to = shape}})};
      // A large addend that attenuates the scale does not cancel it.
      const Distance error = compute_distance(reference.get_tensor(reference_id), candidate.get_decoded_tensor(*id));
      if (ErrorBound(get_mismatch_noise(reference, candidate, last)).contains(error) &&
          is_attenuated_fault(reference, candidate, last, error))
        continue;
      const std::optional<Rescaling> residual_scale = fit_rescaling(reference, candidate, last);
      if (!residual_scale || residual_scale->axis ||
          run_substitution_trial(reference, candidate, node_cache, last, false) != MismatchConfidence::high)
        continue;
      return std::abs(std::log(std::abs(residual_scale->scale / scale->scale))) > kScaleTolerance ? last : first;
    }
  }
  return first;
}

}  // namespace

void MismatchSearch::list_unpaired_tensors() {
  state_ = {.budget = kBaseTrialBudget};
  const std::vector<ValueId> split_ids = find_split_tensors(reference_, candidate_);
  const std::set<ValueId> slices(split_ids.begin(), split_ids.end());
  for (const ValueId id : candidate_.get_live_tensors()) {
    if (candidate_.is_paired(id) || candidate_.producer(id) == kNoNode || is_alias_of_live_input(candidate_, id))
      continue;
    const UnpairedTensor tensor{id, candidate_.unmatched_depth(id), slices.contains(id)};
    state_.tensors.push_back(tensor);
    state_.budget += kTrialCostMultiplier *
                     estimate_node_cost(candidate_.producer_node(id), get_element_count(candidate_.sample(id).shape));
    if (!tensor.is_slice && ++state_.branch_counts[tensor.unmatched_depth] >= kMinParallelBranchCount)
      state_.has_parallel_branches = true;
  }
}

bool MismatchSearch::is_unchanged(const UnpairedTensor& tensor) const {
  return candidate_.is_live(tensor.id) && !candidate_.is_paired(tensor.id) &&
         candidate_.unmatched_depth(tensor.id) == tensor.unmatched_depth && !state_.affected_values.contains(tensor.id);
}

// A second fault immediately downstream leaves only low confidence in the first fault. A scale, however, is often
// compensated downstream, so reporting a scale requires high confidence.
Mismatch MismatchSearch::select_first_fault(const Mismatch& confirmed_mismatch) {
  for (const Mismatch& earlier : state_.low_confidence_mismatches) {
    if (!candidate_.is_paired(earlier.candidate) &&
        contains_value_id(candidate_.find_descendants(earlier.candidate), confirmed_mismatch.candidate) &&
        contains_value_id(reference_.find_descendants(earlier.reference_match.matched_value),
                          confirmed_mismatch.reference_match.matched_value) &&
        !fit_rescaling(reference_, candidate_, earlier)) {
      return earlier;
    }
  }
  return find_residual_scale_mismatch(reference_, candidate_, node_cache_, confirmed_mismatch);
}

std::optional<Mismatch> MismatchSearch::try_matches(const UnpairedTensor& tensor, std::vector<TensorMatch> matches,
                                                    bool may_transpose) {
  for (TensorMatch& match : matches) {
    if (state_.tensor_cost > state_.budget) break;
    const int64_t initial_cost = node_cache_.total_cost();
    const Mismatch mismatch{tensor.id, candidate_.encode_match(tensor.id, std::move(match))};
    const MismatchConfidence confidence =
        run_substitution_trial(reference_, candidate_, node_cache_, mismatch, may_transpose);
    (tensor.is_slice ? state_.slice_cost : state_.tensor_cost) +=
        node_cache_.total_cost() - initial_cost + std::ssize(state_.tensors) * kSetupCostPerTensor;
    if (confidence == MismatchConfidence::low) state_.low_confidence_mismatches.push_back(mismatch);
    if (confidence == MismatchConfidence::high) return select_first_fault(mismatch);
  }
  return std::nullopt;
}

std::optional<Mismatch> MismatchSearch::try_tensor(const UnpairedTensor& tensor, bool may_transpose) {
  if (candidate_.graph().values[tensor.id].consumers.empty()) return std::nullopt;  // no pairing can resume after it
  if (tensor.is_slice) {
    if (state_.slice_cost > state_.budget) return std::nullopt;
    return try_matches(tensor, rank_slice_matches(reference_, candidate_, tensor.id), may_transpose);
  }
  const auto try_reference_tensors = [&](const std::set<ValueId>& ids) {
    return try_matches(tensor, rank_tensor_matches(reference_, candidate_, tensor.id, ids, may_transpose),
                       may_transpose);
  };
  const std::set<ValueId>& live_ids =
      reference_.get_live_tensors(get_element_count(candidate_.sample(tensor.id).shape));
  if (state_.branch_counts[tensor.unmatched_depth] < kMinParallelBranchCount) return try_reference_tensors(live_ids);
  // Values cannot rank many similar branches, but both graphs usually list them in the same order.
  std::optional<Mismatch> mismatch =
      try_reference_tensors(select_nearest_ids(live_ids, tensor.id + id_offset_, kMaxTensorMatches));
  size_t& failure_count = state_.failure_counts[tensor.unmatched_depth];
  if (mismatch || failure_count == kMaxFailedRankingCount) return mismatch;
  mismatch = try_reference_tensors(live_ids);
  failure_count += mismatch ? 0 : 1;
  return mismatch;
}

std::optional<Mismatch> MismatchSearch::search_tensors(int max_unmatched_depth, bool may_transpose) {
  state_.tensor_cost = state_.slice_cost = 0;
  for (; state_.index < state_.tensors.size() && state_.tensor_cost <= state_.budget; ++state_.index) {
    const UnpairedTensor& tensor = state_.tensors[state_.index];
    if (tensor.unmatched_depth > max_unmatched_depth) break;
    std::optional<Mismatch> mismatch = is_unchanged(tensor) ? try_tensor(tensor, may_transpose) : std::nullopt;
    if (!mismatch) continue;
    for (const ValueId id : candidate_.find_descendants(tensor.id)) state_.affected_values.insert(id);
    id_offset_ = mismatch->reference_match.matched_value - mismatch->candidate;
    return mismatch;
  }
  state_ = {};
  return std::nullopt;
}

std::optional<Mismatch> MismatchSearch::find_mismatch(int max_unmatched_depth, bool may_transpose) {
  list_unpaired_tensors();
  return search_tensors(max_unmatched_depth, may_transpose);
}

std::optional<Mismatch> MismatchSearch::resume_search(int max_unmatched_depth, bool may_transpose) {
  if (!state_.has_parallel_branches || is_unchanged(state_.tensors[state_.index])) return std::nullopt;
  return search_tensors(max_unmatched_depth, may_transpose);
}

std::optional<Mismatch> find_hidden_mismatch(IncrementalExecutor& reference, IncrementalExecutor& candidate,
                                             NodeResultCache& node_cache, const Mismatch& approximate_match) {
  const double noise = get_mismatch_noise(reference, candidate, approximate_match);
  for (const ValueId id : candidate.get_live_tensors()) {
    if (candidate.is_paired(id) || candidate.producer(id) == kNoNode || candidate.noise(id) >= noise) continue;
    const TensorSample& sample = candidate.sample(id);
    for (const ValueId reference_id : reference.get_live_tensors(get_element_count(sample.shape))) {
      if (reference.noise(reference_id) >= noise ||
          compute_sample_error(sample, reference.sample(reference_id)) > kMaxElementToRmsErrorRatio * noise ||
          is_alias_of_live_input(candidate, id) ||
          !contains_value_id(candidate.find_descendants(id), approximate_match.candidate) ||
          !contains_value_id(reference.find_descendants(reference_id),
                             approximate_match.reference_match.matched_value)) {
        continue;
      }
      Mismatch mismatch{id,
                        candidate.encode_match(
                            id, {reference_id, {.from = reference.sample(reference_id).shape, .to = sample.shape}})};
      if (run_substitution_trial(reference, candidate, node_cache, mismatch, false) != MismatchConfidence::none)
        return mismatch;
    }
  }
  return std::nullopt;
}

}  // namespace tensorblame
