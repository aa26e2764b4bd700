#pragma once

#include <cstdint>

#include "analysis/activation_matching/mismatch.h"
#include "analysis/activation_matching/tensor_matcher.h"

namespace tensorblame {

// Equal tensors remain equal after the same Relu. Only a node with additional operands gives high confidence in a
// match.
enum class MismatchConfidence : uint8_t { none, low, high };

// Runs the candidate forward from the reference's tensor of `mismatch`, and checks for new pairs. Modifies no pair.
MismatchConfidence run_substitution_trial(IncrementalExecutor& reference, IncrementalExecutor& candidate,
                                          NodeResultCache& node_cache, const Mismatch& mismatch, bool may_transpose);

}  // namespace tensorblame
