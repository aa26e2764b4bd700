#pragma once

#include "kernels/elementwise.h"

namespace tensorblame {

// Applies `function` elementwise to 64-bit integers, wrapping on overflow. With `is_unsigned`, the operands are uint64
// values.
void apply_to_ints(BinaryOp function, const int64_t* a, const int64_t* b, int64_t count, bool is_unsigned,
                   int64_t* out);

}  // namespace tensorblame
