#pragma once

#include <vector>

#include "graph/dependence.h"

namespace tensorblame {

// Like `categorise_values`, but a constant computation whose levels depend on the kernel's rounding is an activation,
// as are the values derived from it. Each is then observed, so that no region contains a chain of such roundings.
std::vector<ValueCategory> categorise_observed_values(const Graph& graph);

}  // namespace tensorblame
