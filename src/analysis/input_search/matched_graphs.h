#pragma once

#include <set>
#include <utility>

#include "analysis/constant_matching/constant_matching.h"
#include "analysis/root_cause/lockstep.h"

namespace tensorblame {

// The graphs that the lockstep compared on one sample, after inlining and decomposition, with its results.
struct MatchedGraphs {
  Graph reference;
  Graph candidate;
  ConstantPairs constants;
  PairingResult pairing;            // has no faults, and no values of outputs
  std::set<ValueId> faulty_values;  // the candidate's values that were matched although they differ
};

inline MatchedGraphs make_matched_graphs(const Graph& reference, const Graph& candidate, const ConstantPairs& constants,
                                         PairingResult pairing) {
  std::set<ValueId> faulty_values;
  for (const Fault& fault : std::exchange(pairing.faults, {})) faulty_values.insert(fault.replacement.target);
  for (OutputPair& output : pairing.outputs) output.exact = {};
  return {reference, candidate, constants, std::move(pairing), std::move(faulty_values)};
}

}  // namespace tensorblame
