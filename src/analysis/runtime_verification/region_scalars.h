#pragma once

#include <optional>
#include <span>
#include <vector>

#include "analysis/root_cause/slice_evaluator.h"
#include "analysis/runtime_verification/node_verifier.h"

namespace tensorblame {

// Another value for a float attribute or a scalar constant of `node`.
struct ScalarChange {
  NodeId node = kNoNode;
  ParameterChange change;
};

// Finds the value of one scalar with which a region computes an observed tensor, within its rounding bound.
class RegionScalarSearch {
 public:
  // Requires `anomaly.boundary`. The member functions throw Error if the region cannot run.
  RegionScalarSearch(const Graph& graph, const Anomaly& anomaly);

  // Tests `changes`, which explained other regions.
  std::optional<ScalarChange> verify_changes(std::span<const ScalarChange> changes) const;
  std::optional<ScalarChange> fit_scalar() const;

 private:
  std::optional<ScalarChange> accept_edit(SliceComparison& comparison, const std::optional<ParameterEdit>& edit) const;

  const Anomaly& anomaly_;
  std::vector<NodeId> nodes_;   // the graph's id for each node of the region's slice
  SubgraphMismatch subgraphs_;  // the reference is the observed tensor, and the candidate is the region
};

}  // namespace tensorblame
