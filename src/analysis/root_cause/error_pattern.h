#pragma once

#include "analysis/root_cause/edit_search.h"
#include "tensorblame/diagnostic.h"

// Evidence for a mismatch whose cause no parameter explains.
namespace tensorblame {

// Describes where `actual`, the candidate's result, differs from `expected`, which has its layout. If the reference
// slice is elementwise, also gives the inputs and both results of some differing elements.
Diagnostics describe_error_pattern(const SubgraphMismatch& subgraphs, const Tensor& expected, const Tensor& actual);

// Describes the attributes and literals of each node of a small slice.
Diagnostics describe_node_parameters(const SubgraphMismatch& subgraphs, Side side);

}  // namespace tensorblame
