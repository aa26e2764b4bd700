#pragma once

#include <optional>
#include <vector>

#include "executor/operator_context.h"
#include "tensorblame/report.h"

namespace tensorblame {

// Returns, in ascending order, the headroom of each node and intermediate value that rounds to a float narrower than
// float32. `logs` must come from a run with unlimited range, so that one overflow does not mask later ones.
std::vector<Headroom> measure_headroom(const Graph& graph, const std::vector<NodeLog>& logs);

// Merges `additional_headroom` into `merged_headroom`, retaining the minimum headroom of each node.
void merge_headroom(std::vector<Headroom>& merged_headroom, std::vector<Headroom> additional_headroom);

// Describes an intermediate value that the simulation computes in a wider type and that would overflow its declared
// type.
std::optional<Diagnostic> describe_intermediate_overflow(const std::vector<Headroom>& headroom);

}  // namespace tensorblame
