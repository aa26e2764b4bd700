#pragma once

#include "analysis/root_cause/fault.h"
#include "analysis/root_cause/parameter.h"

namespace tensorblame {

// Identifies the nodes that cause `mismatch`, and the kind of fault. A cause is reported only if reverting the fault
// makes the tensors agree.
Explanation explain_mismatch(IncrementalExecutor& reference, IncrementalExecutor& candidate, const Mismatch& mismatch,
                             ParameterSearchHistory& history);

// Returns true if a single edit makes the tensors of `mismatch` agree.
bool has_correcting_edit(IncrementalExecutor& reference, IncrementalExecutor& candidate, const Mismatch& mismatch,
                         ParameterSearchHistory& history);

}  // namespace tensorblame
