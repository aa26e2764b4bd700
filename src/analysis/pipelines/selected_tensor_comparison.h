#pragma once

#include <vector>

#include "analysis/pipelines/diff.h"
#include "analysis/pipelines/instance_pair.h"
#include "analysis/root_cause/lockstep.h"

namespace tensorblame {

// Applies --pair and --at: returns the statistics of the selected tensors, with both models in declared mode.
std::vector<TensorComparison> compare_selected_tensors(const InstancePair& instances, const PairingResult& pairing,
                                                       const DiffOptions& options, Diagnostics& notes);

}  // namespace tensorblame
