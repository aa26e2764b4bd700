#pragma once

#include "analysis/constant_matching/constant_matching.h"
#include "analysis/pipelines/diff.h"
#include "analysis/pipelines/instance_pair.h"

namespace tensorblame {

// Runs the three analysis stages of docs/verdicts.md on one sample. Pass an rvalue to avoid copying the graphs.
Report diff_sample(InstancePair instances, const ConstantPairs& constants, const DiffOptions& options);

}  // namespace tensorblame
