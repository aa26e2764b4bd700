#pragma once

#include <optional>
#include <vector>

#include "analysis/constant_matching/constant_matching.h"
#include "analysis/pipelines/diff.h"
#include "analysis/pipelines/instance_pair.h"

namespace tensorblame {

struct GraphComparison {
  // The selected subgraphs with only their matched outputs, so that equal output indices correspond. The candidate has
  // the reference's values for `ConstantPairs::attributes`, because their rounding is not a graph difference.
  InstancePair instances;
  Outputs exact;                        // the reference's exact-mode outputs; empty if none could be compared
  std::vector<ValueId> matched_values;  // indexed by the candidate's value id
  // The next two members are set only if there is a defect; see FaultConfirmationResult.
  std::optional<ModelInstance> repaired;
  Outputs faulty_outputs;
};

// Compares both graphs in exact mode and adds their defects to `report`. Pass an rvalue to avoid copying the graphs.
GraphComparison compare_graphs(InstancePair instances, const ConstantPairs& constants, const DiffOptions& options,
                               Report& report);

}  // namespace tensorblame
