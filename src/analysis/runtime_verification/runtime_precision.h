#pragma once

#include <optional>

#include "analysis/runtime_verification/runtime_check_state.h"

namespace tensorblame {

// Returns a `precision` finding if every kernel is correct, but the device's arithmetic damages the outputs.
// `declared_error` is the output error of the declared formats, and `device` the value of the `device` field.
std::optional<Finding> find_runtime_precision_loss(const RuntimeCheckState& state, double declared_error,
                                                   const Diagnostic& device);

}  // namespace tensorblame
