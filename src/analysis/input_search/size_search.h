#pragma once

#include <span>
#include <vector>

#include "analysis/input_search/difference_tracking.h"
#include "analysis/input_search/trial_runner.h"

// The trials that change the sizes of the inputs.
namespace tensorblame::input_search {

// Returns the greatest length of a dynamic axis in `samples`.
int64_t get_max_given_length(const InputDomain& domain, std::span<const Sample> samples);

// Tries lengths beyond `threshold`, and then shorter ones until the models accept one. With `must_be_cheap`, skips a
// length unless TrialRunner::is_cheap_run.
TrialOutcome search_beyond_length(TrialRunner& runner, const InputDomain& domain, int64_t threshold,
                                  const std::vector<TensorPair>& targets, bool must_be_cheap = false);

// Tries other sizes than those of `samples`, a length of 1, and the lengths that the literals of `differences` suggest.
void search_sizes(TrialRunner& runner, const InputDomain& domain, std::span<const Sample> samples,
                  std::span<const SizeDifference> differences);

}  // namespace tensorblame::input_search
