#pragma once

#include "graph/operator_test_case.h"
#include "kernels/random.h"

// Generates replacement operands for a node of a model.
namespace tensorblame {

// Replaces operands with random values from the same domain, preserving non-negativity, the range [-1, 1], sort order
// and the range of gather indices. Other integers, small constants and quantiser scales are unchanged.
void randomise_operands(OperatorTestCase& test_case, RandomEngine& random);

// Rounds operands of `source_type` to `target_type`, and clamps scalar attributes to the range of `target_type`.
void convert_operand_types(OperatorTestCase& test_case, DType source_type, DType target_type);

// Generates a tensor for a `value` that could not be computed. Empty unless its type and full shape are declared.
Tensor generate_placeholder(const ValueInfo& value, RandomEngine& random);

}  // namespace tensorblame
