#pragma once

#include <functional>
#include <string>
#include <vector>

#include "graph/graph.h"
#include "tensorblame/report.h"

// The result of each command for a model whose nodes violate their schemas: see formats/operand_validation.h.
namespace tensorblame::driver {

// Returns one message for each group of invalid nodes of `model` with the same operator and kind of violation.
std::vector<std::string> describe_invalid_nodes(const Graph& model);

// Throws Error, with the first invalid node, if `model` has one.
void require_valid_model(const Graph& model);

// Returns the report of `analyse_models`, with a finding for each group of invalid nodes of `candidate` and an
// unchecked item for each such group of `reference`. `reference` may be null.
Report analyse_with_validation(const Graph* reference, const Graph& candidate,
                               const std::function<Report()>& analyse_models);

}  // namespace tensorblame::driver
