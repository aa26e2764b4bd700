#include "analysis/inputs/constraints.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "kernels/convert.h"
#include "kernels/elementwise.h"
#include "numerics/input_heuristics.h"
#include "numerics/tensor_reductions.h"

namespace tensorblame::inputs {
namespace {

// One flexible input of one model. Shapes are in the order of the slot's axes.
struct FlexibleInput {
  size_t slot_index;
  Shape default_shape;
  std::vector<Shape> enumerated_shapes;
  std::vector<InputConstraints::Bounds> bounds;
};

std::vector<FlexibleInput> collect_flexible_inputs(const std::vector<InputSlot>& slots) {
  std::vector<FlexibleInput> flexible_inputs;
  for (size_t slot_index = 0; slot_index < slots.size(); ++slot_index) {
    const size_t rank = slots[slot_index].shape->size();
    for (const InputPort& port : slots[slot_index].ports) {
      const InputConstraints* constraints = port.info->constraints.get();
      if (constraints == nullptr || constraints->default_shape.size() != rank || rank == 0) continue;
      const auto to_slot_layout = [&](const auto& port_values) {
        auto result = port_values;
        for (size_t axis = 0; axis < rank; ++axis) result[axis] = port_values[port.to_port_axis(axis)];
        return result;
      };
      FlexibleInput input{slot_index, to_slot_layout(constraints->default_shape)};
      for (const Shape& shape : constraints->enumerated_shapes) {
        if (shape.size() == rank) input.enumerated_shapes.push_back(to_slot_layout(shape));
      }
      if (constraints->bounds.size() == rank) input.bounds = to_slot_layout(constraints->bounds);
      flexible_inputs.push_back(std::move(input));
    }
  }
  return flexible_inputs;
}

bool matches_partial_shape(const Shape& partial_shape, const Shape& shape) {
  return std::ranges::equal(partial_shape, shape,
                            [](int64_t fixed_size, int64_t size) { return fixed_size < 0 || fixed_size == size; });
}

bool satisfies_constraints(const FlexibleInput& input, const Shape& partial_shape) {
  for (size_t axis = 0; axis < input.bounds.size(); ++axis) {
    const auto [minimum, maximum] = input.bounds[axis];
    if (partial_shape[axis] >= 0 && (partial_shape[axis] < minimum || partial_shape[axis] > maximum)) return false;
  }
  return input.enumerated_shapes.empty() || std::ranges::any_of(input.enumerated_shapes, [&](const Shape& shape) {
           return matches_partial_shape(partial_shape, shape);
         });
}

// Returns the index into `enumerated_shapes` with the lowest total cost over all `inputs` whose list has the same
// length. Default shapes are penalised because the first sample already uses them.
size_t find_closest_enumerated_shape(const FlexibleInput& input, const std::vector<FlexibleInput>& inputs,
                                     const std::vector<InputSlot>& slots, const std::vector<Shape>& preferred_shapes) {
  constexpr double kDefaultShapePenalty = 1e3;
  constexpr double kIncompatibleShapePenalty = 1e9;
  std::vector<double> costs(input.enumerated_shapes.size());
  for (const FlexibleInput& candidate : inputs) {
    for (size_t index = 0; index < costs.size() && candidate.enumerated_shapes.size() == costs.size(); ++index) {
      const Shape& shape = candidate.enumerated_shapes[index];
      costs[index] +=
          (matches_partial_shape(*slots[candidate.slot_index].shape, shape) ? 0 : kIncompatibleShapePenalty) +
          (shape == candidate.default_shape ? kDefaultShapePenalty : 0);
      for (size_t axis = 0; axis < shape.size(); ++axis) {
        costs[index] += std::abs(std::log1p(shape[axis]) - std::log1p(preferred_shapes[candidate.slot_index][axis]));
      }
    }
  }
  return std::ranges::min_element(costs) - costs.begin();
}

template <class Predicate>
const InputConstraints* find_constraints_if(const InputSlot& slot, Predicate predicate) {
  const auto matching_port = std::ranges::find_if(
      slot.ports, [&](const InputPort& port) { return port.info->constraints && predicate(*port.info->constraints); });
  return matching_port == slot.ports.end() ? nullptr : matching_port->info->constraints.get();
}

}  // namespace

std::vector<InputSlot> apply_shape_constraints(std::vector<InputSlot> slots, const std::vector<Shape>& preferred_shapes,
                                               bool prefers_default) {
  const std::vector<FlexibleInput> inputs = collect_flexible_inputs(slots);
  const auto get_partial_shape = [&](const FlexibleInput& input) -> Shape& { return *slots[input.slot_index].shape; };
  // Input shapes must be mutually consistent, so if one input violates its constraints, none are applied.
  if (!std::ranges::all_of(
          inputs, [&](const FlexibleInput& input) { return satisfies_constraints(input, get_partial_shape(input)); }))
    return slots;
  prefers_default &= std::ranges::all_of(inputs, [&](const FlexibleInput& input) {
    return matches_partial_shape(get_partial_shape(input), input.default_shape);
  });
  for (const FlexibleInput& input : inputs) {
    Shape shape = preferred_shapes[input.slot_index];
    if (prefers_default && std::ranges::count(input.default_shape, 0) == 0) {
      shape = input.default_shape;
    } else if (!input.enumerated_shapes.empty()) {
      shape = input.enumerated_shapes[find_closest_enumerated_shape(input, inputs, slots, preferred_shapes)];
    } else {
      for (size_t axis = 0; axis < input.bounds.size(); ++axis) {
        shape[axis] = std::min(std::max(shape[axis], input.bounds[axis].minimum), input.bounds[axis].maximum);
      }
    }
    if (matches_partial_shape(get_partial_shape(input), shape)) get_partial_shape(input) = std::move(shape);
  }
  return slots;
}

const InputConstraints* find_default_value_constraints(const InputSlot& slot) {
  return find_constraints_if(
      slot, [](const InputConstraints& constraints) { return constraints.is_state || constraints.default_value; });
}

const InputConstraints* find_image_constraints(const InputSlot& slot) {
  return find_constraints_if(slot,
                             [](const InputConstraints& constraints) { return !constraints.colour_space.empty(); });
}

const InputPort* find_port_with_example(const InputSlot& slot, const Shape& shape) {
  if (find_image_constraints(slot) != nullptr) return nullptr;
  for (const InputPort& port : slot.ports) {
    const Tensor example =
        port.info->constraints && port.permutation.empty() ? port.info->constraints->example : Tensor();
    if (!example || example.shape() != shape || example.count() == 0) continue;
    // Models are often exported with zeros, ones or uninitialised memory, which mask faults.
    const double minimum = get_min_element(example);
    const double range = get_max_element(example) - minimum;
    if (example.count() == 1 ? std::isfinite(minimum) : range > 1 / kMaxExampleRange && range < kMaxExampleRange)
      return &port;
  }
  return nullptr;
}

bool are_raw_pixels(const Tensor& tensor) {
  const std::vector<double> values = to_floats(tensor);
  const auto is_pixel = [](double value) { return value >= 0 && value <= kMaxRawPixelValue; };
  const auto exceeds_scaled_range = [](double value) { return value > kMaxScaledPixelValue; };
  return std::ranges::all_of(values, is_pixel) &&
         (!is_float(tensor.type()) || std::ranges::any_of(values, exceeds_scaled_range));
}

Tensor preprocess_image(const InputSlot& slot, const Tensor& tensor, std::string& description) {
  const InputConstraints& image = *find_image_constraints(slot);
  const bool is_raw = slot.user_input == nullptr || are_raw_pixels(tensor);
  const InputConstraints* conflicting_constraints = find_constraints_if(slot, [&](const InputConstraints& constraints) {
    return !constraints.colour_space.empty() && constraints.colour_space != image.colour_space;
  });
  if (conflicting_constraints != nullptr) {
    description += fmt::format("; the colour space is {} in one model and {} in the other", image.colour_space,
                               conflicting_constraints->colour_space);
  }
  if (!image.is_prescaled) {
    if (!is_raw) description += "; the values do not appear to be pixels from 0 to 255, which an image input requires";
    return tensor;
  }
  if (!is_raw) {
    description += "; assumed to be scaled already, so the image's scale and bias are not applied";
    return tensor;
  }
  const auto format_values = [](const Tensor& values) {
    return fmt::format("{:.4g}", fmt::join(to_floats(values), ", "));
  };
  description += fmt::format("; both models get the pixels times {} plus {}, as {}", format_values(image.scale),
                             format_values(image.bias),
                             image.scaled_value_name.empty() ? "their normalisations imply" : "the image declares");
  const auto port = std::ranges::find_if(
      slot.ports, [&](const InputPort& candidate) { return candidate.info->constraints.get() == &image; });
  const auto to_slot_layout = [&](const Tensor& values) {
    Shape shape(tensor.rank() - values.rank(), 1);
    shape.insert(shape.end(), values.shape().begin(), values.shape().end());
    Shape axes(shape.size());
    for (size_t axis = 0; axis < axes.size(); ++axis) axes[axis] = static_cast<int64_t>(port->to_port_axis(axis));
    return reshape(values, shape).permute(axes);
  };
  return (as_floats(tensor).with_type(DType::f64) * to_slot_layout(image.scale) + to_slot_layout(image.bias))
      .with_type(DType::f64);
}

}  // namespace tensorblame::inputs
