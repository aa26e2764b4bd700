#pragma once

#include <cstdint>
#include <set>

#include "analysis/input_search/search_graph.h"

// A function can change its behaviour only at a threshold that its graph states, so its literals suggest the inputs.
namespace tensorblame::input_search {

using IntegerSet = std::set<int64_t>;

// Returns the integers among the literal operands and scalar attributes of `nodes`.
IntegerSet collect_integer_literals(SearchGraph& graph, const NodeIds& nodes);

// Returns the axis sizes of the graph's constants and activations.
IntegerSet collect_axis_sizes(const SearchGraph& graph);

// Returns the number of constant operands of `nodes` that have `size` as an axis size or, if they are literals, as an
// element.
int64_t count_constants_with_size(const SearchGraph& graph, const NodeIds& nodes, int64_t size);

// Returns the literals of `nodes` that may bound a position or a distance, such as the size of a sliding window. Where
// a literal may also be a size, it is omitted if `axis_sizes` contains it.
IntegerSet collect_length_literals(SearchGraph& graph, const NodeIds& nodes, const IntegerSet& axis_sizes);

}  // namespace tensorblame::input_search
