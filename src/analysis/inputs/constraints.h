#pragma once

#include <optional>
#include <string>
#include <vector>

#include "analysis/inputs/slots.h"
#include "graph/input_constraints.h"

// Applies the input constraints that a model file declares: flexible shapes, images, states and defaults.
namespace tensorblame::inputs {

// Returns `slots` with a permitted shape for each flexible input: the default shape if `prefers_default`, otherwise the
// closest to `preferred_shapes`. Sizes fixed by the user or by another model are unchanged, even if not permitted.
std::vector<InputSlot> apply_shape_constraints(std::vector<InputSlot> slots, const std::vector<Shape>& preferred_shapes,
                                               bool prefers_default);

// Returns the constraints that define a state's initial value or an optional input's default; null for other inputs.
const InputConstraints* find_default_value_constraints(const InputSlot& slot);
// Returns the image constraints of `slot`, or null if no model declares it as an image.
const InputConstraints* find_image_constraints(const InputSlot& slot);

// Returns the port whose model was exported with a usable example input of `shape`, or null.
const InputPort* find_port_with_example(const InputSlot& slot, const Shape& shape);

// Detects unscaled pixel values. Scaled pixels are rarely integers and rarely all positive.
bool are_raw_pixels(const Tensor& tensor);

// Applies the declared image scale and bias to `tensor`, and appends the applied steps to `description`.
Tensor preprocess_image(const InputSlot& slot, const Tensor& tensor, std::string& description);

}  // namespace tensorblame::inputs
