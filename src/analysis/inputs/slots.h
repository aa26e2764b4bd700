#pragma once

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "analysis/inputs/inputs.h"
#include "analysis/inputs/role_inference.h"

namespace tensorblame::inputs {

using GraphSpan = std::span<const Graph* const>;

// One input of one model.
struct InputPort {
  size_t model_index;
  size_t index;
  const ValueInfo* info;
  DType type;
  Shape permutation;  // the slot axis for each port axis; empty if the layouts are equal

  size_t to_port_axis(size_t slot_axis) const;
};

// A set of inputs that receive the same values, at most one per model.
struct InputSlot {
  std::vector<InputPort> ports;
  InputRole role = InputRole::unknown;
  InputUsage usage;
  bool is_unmatched = false;  // absent from at least one model
  const UserInputTensor* user_input = nullptr;
  std::optional<Shape> shape;       // user-specified, else declared, with -1 for axes that are dynamic in all models
  bool has_assumed_layout = false;  // InputRequest::assumed_layout selected the permutation of the last port

  const std::string& name() const { return ports.front().info->name; }
  bool is_floating_point() const;
};

// An absent shape and a size of -1 match any other.
bool are_shapes_compatible(const std::optional<Shape>& a, const std::optional<Shape>& b);

// Matches the inputs of `models` with each other and with `user_inputs`. Throws Error if they are incompatible.
std::vector<InputSlot> create_input_slots(GraphSpan models, const InputRequest& request,
                                          std::span<const UserInputTensor> user_inputs);

}  // namespace tensorblame::inputs
