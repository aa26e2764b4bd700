#pragma once

#include <span>
#include <string>
#include <vector>

#include "analysis/root_cause/parameter.h"
#include "analysis/root_cause/slice_evaluator.h"

// Lists the parameters of a slice, and the values to try for each.
namespace tensorblame {

// Returns the attributes and literals of node `id`.
std::vector<Parameter> list_node_parameters(const SliceEvaluator& evaluator, NodeId id);

// Returns all parameters of the slice. Equal parameters of several nodes are listed together, and then separately.
std::vector<Parameter> list_parameters(const SliceEvaluator& evaluator);

// Returns true if `parameter` may affect a shape. A value far from its own could then exhaust the memory.
bool may_affect_shape(SliceEvaluator& evaluator, const Parameter& parameter);

// Returns the discrete values to try for `parameter`: each value of an enumeration, small and adjacent integers,
// rearranged lists, and the values of `other_parameters`, which belong to the other slice.
std::vector<ParameterValue> list_alternative_values(SliceEvaluator& evaluator, const Parameter& parameter,
                                                    std::span<const Parameter> other_parameters);

// Formats `value` like ResolvedAttribute::text.
std::string format_parameter_value(const ParameterValue& value);

}  // namespace tensorblame
