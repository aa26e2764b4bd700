#pragma once

#include <vector>

#include "analysis/activation_matching/output_matching.h"
#include "analysis/constant_matching/constant_matching.h"
#include "analysis/core/progress.h"
#include "analysis/root_cause/fault.h"

namespace tensorblame {

class ExecutionObserver;

// A graph and the initial values for running it.
struct GraphWithInputs {
  const Graph& graph;
  const KnownValues& known_values;
};

struct PairingResult {
  std::vector<Fault> faults;        // in order of detection, which is topological
  std::vector<OutputPair> outputs;  // outputs that exist in both graphs and could be computed
  KnownValues reference_outputs;    // with OutputOrder::none, the activations among them that were computed
  Diagnostics unchecked;
  std::vector<TensorMatch> reference_matches;  // the matching reference tensor of each value
  std::vector<TensorMatch> candidate_matches;
  std::vector<TensorSample> reference_samples;  // of each activation that was computed
  std::vector<TensorSample> candidate_samples;
  FusedActivationMap activations;  // the fused activations of the candidate's quantisers
  double max_accepted_error = 0;   // maximum error attributed to rounded constants
  int64_t paired_count = 0;
  int64_t computed_count = 0;
};

// Runs both graphs in lockstep in exact mode, and pairs their tensors by value. Each paired candidate tensor is
// replaced with the reference's value, so errors do not accumulate and one pass finds every fault. See
// `pair_outputs` for `order` and `listed_output_count`.
PairingResult pair_tensors(GraphWithInputs reference, GraphWithInputs candidate, const ConstantPairs& constants,
                           OutputOrder order, const ProgressCallback& progress, ExecutionObserver* observer = nullptr,
                           size_t listed_output_count = 0);

}  // namespace tensorblame
