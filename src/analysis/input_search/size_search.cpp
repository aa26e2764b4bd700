#include "analysis/input_search/size_search.h"

#include <fmt/format.h>

#include <algorithm>
#include <map>
#include <utility>

#include "analysis/input_search/diagnostics.h"
#include "analysis/input_search/probe_samples.h"
#include "numerics/input_search_limits.h"

namespace tensorblame::input_search {
namespace {

// Returns the results of `differences`, up to the last one that is cheap to reach or that has a one-sided shape.
std::vector<TensorPair> select_size_targets(const TrialRunner& runner, const Sample& sample,
                                            std::span<const SizeDifference> differences, bool includes_one_sided) {
  std::vector<TensorPair> targets;
  targets.reserve(differences.size());
  for (const SizeDifference& difference : differences) targets.push_back(difference.result);
  size_t count = 0;
  for (size_t limit = targets.size(); count < limit;) {
    const size_t middle = (count + limit + 1) / 2;
    if (runner.is_cheap_run(sample, std::span(targets).first(middle))) {
      count = middle;
    } else {
      limit = middle - 1;
    }
  }
  for (size_t index = count; index < differences.size() && includes_one_sided; ++index) {
    if (differences[index].has_one_sided_shape) count = index + 1;
  }
  targets.resize(count);
  return targets;
}

// Generated samples already have several sizes.
void search_other_sizes(TrialRunner& runner, const InputDomain& domain, std::span<const SizeDifference> differences) {
  if (domain.request.user_inputs.empty()) return;
  for (const bool changes_lengths : {true, false}) {
    std::optional<Sample> sample = create_resized_sample(domain, changes_lengths);
    if (!sample) continue;
    std::vector<TensorPair> targets = select_size_targets(runner, *sample, differences, true);
    if (targets.empty() || runner.run_trial({ProbeKind::sizes, "an input of other sizes", *std::move(sample),
                                             std::move(targets), true}) != TrialOutcome::invalid_input)
      return;
  }
}

// An axis of size 1 broadcasts, and a squeeze removes it.
void search_unit_length(TrialRunner& runner, const InputDomain& domain, std::span<const SizeDifference> differences) {
  const auto has_tokens = [](const inputs::InputSlot& slot) { return slot.role == inputs::InputRole::tokens; };
  std::optional<Sample> sample =
      std::ranges::any_of(domain.slots, has_tokens) ? create_sample_of_length(domain, 1) : std::nullopt;
  if (!sample) return;
  std::vector<TensorPair> targets = select_size_targets(runner, *sample, differences, false);
  if (!targets.empty())
    runner.run_trial({ProbeKind::sizes, "an input of length 1", *std::move(sample), std::move(targets)});
}

// Maps each length in `lengths` of a difference, if no given sample exceeds it, to the differences that have it.
std::map<int64_t, std::vector<const SizeDifference*>> group_by_length(std::span<const SizeDifference> differences,
                                                                      IntegerSet SizeDifference::*lengths,
                                                                      int64_t given_length) {
  std::map<int64_t, std::vector<const SizeDifference*>> groups;
  for (const SizeDifference& difference : differences) {
    for (const int64_t length : difference.*lengths) {
      if (length + 1 >= given_length) groups[length].push_back(&difference);
    }
  }
  return groups;
}

void search_literal_lengths(TrialRunner& runner, const InputDomain& domain, int64_t given_length,
                            std::span<const SizeDifference> differences) {
  bool has_note = false;
  for (const auto& [length, group] : group_by_length(differences, &SizeDifference::one_sided_lengths, given_length)) {
    std::vector<TensorPair> targets;
    for (const SizeDifference* difference : group) targets.push_back(difference->result);
    const Node* node = group.front()->location.candidate;
    if (search_beyond_length(runner, domain, length, targets) != TrialOutcome::too_expensive || node == nullptr ||
        std::exchange(has_note, true))
      continue;
    runner.result().notes.push_back(diagnostics::kLengthNotSearched(node->op_type, node->name, length));
  }
  // With the same literal on both sides, a comparison can still be off by one.
  for (const auto& [length, group] : group_by_length(differences, &SizeDifference::common_lengths, given_length)) {
    if (search_beyond_length(runner, domain, length, {group.front()->result}, true) == TrialOutcome::too_expensive)
      break;
  }
}

}  // namespace

int64_t get_max_given_length(const InputDomain& domain, std::span<const Sample> samples) {
  int64_t length = 0;
  for (const Sample& sample : samples) length = std::max(length, get_variable_length(domain, sample));
  return length;
}

TrialOutcome search_beyond_length(TrialRunner& runner, const InputDomain& domain, int64_t threshold,
                                  const std::vector<TensorPair>& targets, bool must_be_cheap) {
  if (runner.is_finished()) return TrialOutcome::finished;
  if (threshold > kMaxSearchedLength) return TrialOutcome::too_expensive;
  // Enough positions must be beyond the threshold to make the error significant. A table of positions can end at the
  // threshold, or start at an offset of 2.
  constexpr int64_t kMaxExcessLength = 64;
  TrialOutcome outcome = TrialOutcome::invalid_input;
  for (const int64_t length :
       {threshold + std::min(threshold / 4 + 3, kMaxExcessLength), threshold + 1, threshold - 1}) {
    std::optional<Sample> sample = length < 1 ? std::nullopt : create_sample_of_length(domain, length);
    if (!sample) continue;
    if (must_be_cheap && !runner.is_cheap_run(*sample, targets)) return TrialOutcome::too_expensive;
    const std::string description = fmt::format("an input of length {}", get_variable_length(domain, *sample));
    outcome = runner.run_trial({ProbeKind::sizes, description, *std::move(sample), targets});
    if (outcome != TrialOutcome::invalid_input) break;
  }
  return outcome;
}

void search_sizes(TrialRunner& runner, const InputDomain& domain, std::span<const Sample> samples,
                  std::span<const SizeDifference> differences) {
  if (differences.empty() || runner.is_finished()) return;
  search_other_sizes(runner, domain, differences);
  if (const int64_t given_length = get_max_given_length(domain, samples); given_length > 0)
    search_literal_lengths(runner, domain, given_length, differences);
  if (!runner.is_finished()) search_unit_length(runner, domain, differences);
}

}  // namespace tensorblame::input_search
