#pragma once

#include <optional>
#include <string_view>

#include "analysis/activation_matching/incremental_executor.h"
#include "numerics/rescaling.h"

// Analyses a pair of tensors that should be equal but differ.
namespace tensorblame {

struct Mismatch {
  ValueId candidate = kNoValue;
  TensorMatch reference_match;
};

// Traverses value-preserving producers upstream from `id`, and stops at a paired tensor.
ValueId skip_aliases(const IncrementalExecutor& executor, ValueId id);

// Returns the operator type of the producer of `id`, or an empty string if there is none.
std::string_view get_producer_op_type(const IncrementalExecutor& executor, ValueId id);

// Returns the larger of the two tensors' noise levels.
double get_mismatch_noise(const IncrementalExecutor& reference, const IncrementalExecutor& candidate,
                          const Mismatch& mismatch);

std::optional<Rescaling> fit_rescaling(IncrementalExecutor& reference, IncrementalExecutor& candidate,
                                       const Mismatch& mismatch);

// Moves `mismatch` upstream while both producers have the same operator type and one of their inputs differs. The
// traversal never crosses between activations and other values. With `require_same_shape`, the result remains
// substitutable.
Mismatch trace_mismatch_upstream(IncrementalExecutor& reference, IncrementalExecutor& candidate, Mismatch mismatch,
                                 bool require_same_shape);

// Returns the substitutable mismatches in the branches that the producer of `mismatch` joins, except those that are a
// scale or an offset, for which another branch may compensate.
std::vector<Mismatch> find_branch_mismatches(IncrementalExecutor& reference, IncrementalExecutor& candidate,
                                             const Mismatch& mismatch);

// Returns true if the rounding of unmatched constants accounts for `error`.
bool is_constant_noise(IncrementalExecutor& reference, IncrementalExecutor& candidate, const Mismatch& mismatch,
                       const Distance& error);

// A large residual stream can attenuate a wrong weight's error to the level of that weight's rounding error. The stream
// attenuates the rounding error equally, so this compares `error` with the measured response to rounding.
bool is_attenuated_fault(IncrementalExecutor& reference, IncrementalExecutor& candidate,
                         const Mismatch& approximate_match, const Distance& error);

}  // namespace tensorblame
