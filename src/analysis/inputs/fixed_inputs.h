#pragma once

#include "analysis/inputs/slots.h"

// Inputs that take only their example: see InputConstraints::is_fixed.
namespace tensorblame::inputs {

// Returns true if the elements are equal, in order, after rounding to each float type in `types`.
bool have_equal_input_values(Tensor tensor, Tensor other_tensor, std::span<const DType> types);

// Returns the first port of `slot` that takes only its example, or null.
const InputPort* find_fixed_port(const InputSlot& slot);

// Returns the example of `port`, with the axes in the order of its slot.
Tensor get_example_in_slot_layout(const InputPort& port);

// Gives `slot` the shape of its fixed example, if it has one. Throws if the request has other values or another shape.
void apply_fixed_example(GraphSpan models, InputSlot& slot);

}  // namespace tensorblame::inputs
