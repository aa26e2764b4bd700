#pragma once

#include "analysis/constant_matching/constant_matching.h"
#include "analysis/pipelines/diff.h"
#include "analysis/pipelines/instance_pair.h"

namespace tensorblame {

// Returns `instances` with equal values at the --from tensors, and with the --to tensors as outputs. The --mask tensor
// is their output mask. Pass an rvalue to avoid copying the graphs.
InstancePair select_subgraphs(InstancePair instances, const ConstantPairs& constants, const DiffOptions& options);

}  // namespace tensorblame
