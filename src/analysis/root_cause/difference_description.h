#pragma once

#include <optional>
#include <span>

#include "graph/graph.h"
#include "numerics/scaled_distance.h"
#include "tensorblame/diagnostic.h"

// Describes tensors, operators and differences as diagnostics that are nested in the fields of others.
namespace tensorblame {

// Describes how `actual` derives from `expected`, which has the same shape, or returns nullopt if there is no simple
// relation. `baseline` identifies `expected`: kReferenceBaseline or kExpectedBaseline.
std::optional<Diagnostic> describe_relation(const Tensor& expected, const Tensor& actual, const ErrorBound& error_bound,
                                            const Diagnostic& baseline);

// Describes the number of elements in which `actual` differs from the reference tensor `expected`.
Diagnostic describe_mismatch(const Tensor& expected, const Tensor& actual);

// Describes all elements of `tensor`.
Diagnostic describe_values(const Tensor& tensor);

// Describes a scalar constant by value, any other constant by name and shape, and a computed tensor by name.
Diagnostic describe_operand(const ValueInfo& value);

// Describes the operator types of `nodes`. A long list omits repetitions and data movement.
Diagnostic describe_op_types(std::span<const Node* const> nodes);

}  // namespace tensorblame
