#include "formats/coreml/interface.h"

#include <fmt/format.h>

#include <algorithm>
#include <limits>

#include "kernels/convert.h"

namespace tensorblame::coreml {
namespace {

// Detects image preprocessing nodes by the name markers that coremltools gives them.
void detect_image_scaling(const Graph& graph, ValueId input, InputConstraints& constraints) {
  const ValueInfo& image = graph.values[input];
  constraints.scale = Tensor::scalar(1);
  constraints.bias = Tensor::scalar(0);
  for (ValueId id = input; graph.values[id].consumers.size() == 1;) {
    const Node& node = graph.nodes[graph.values[id].consumers.front()];
    if (node.outputs.size() != 1 || node.inputs.front() != id) break;
    id = node.outputs.front();
    if (node.op_type == "cast") continue;
    const bool is_scale_node = node.op_type == "mul" && node.name.find("__scaled__") != std::string::npos;
    const bool is_bias_node = node.op_type == "add" && node.name.find("__biased__") != std::string::npos;
    if (!(is_scale_node || is_bias_node) || node.inputs.size() != 2) break;
    const Tensor& operand = graph.values[node.inputs.back()].constant;
    if (!operand || operand.count() > 3 || !image.shape || operand.rank() > std::ssize(*image.shape)) break;
    (is_scale_node ? constraints.scale : constraints.bias) = operand;
    constraints.scaled_value_name = graph.values[id].name;
    if (is_bias_node) break;
  }
}

// Removes shapes with a negative dimension, and clamps the dimension bounds.
void remove_invalid_shapes(InputConstraints& constraints) {
  const auto is_invalid = [](const Shape& shape) {
    return std::ranges::any_of(shape, [](int64_t size) { return size < 0; });
  };
  if (is_invalid(constraints.default_shape)) constraints.default_shape.clear();
  std::erase_if(constraints.enumerated_shapes, is_invalid);
  for (InputConstraints::Bounds& bounds : constraints.bounds) {
    if (bounds.maximum < 0) bounds.maximum = InputConstraints::Bounds().maximum;  // negative means unbounded
    bounds.minimum = std::clamp<int64_t>(bounds.minimum, 0, bounds.maximum);
  }
}

std::string format_allowed_shapes(const InputConstraints& constraints) {
  constexpr size_t kMaxListedShapeCount = 6;
  std::vector<std::string> items;
  items.reserve(constraints.bounds.size());
  for (const auto [min_size, max_size] : constraints.bounds) {
    items.push_back(min_size == max_size                             ? std::to_string(min_size)
                    : max_size == InputConstraints::Bounds().maximum ? fmt::format("{} or more", min_size)
                                                                     : fmt::format("{} to {}", min_size, max_size));
  }
  if (!items.empty()) return fmt::format(" It allows [{}].", fmt::join(items, ", "));
  std::vector<Shape> shapes = constraints.enumerated_shapes;
  std::ranges::sort(shapes);
  for (size_t index = 0; index < std::min(shapes.size(), kMaxListedShapeCount); ++index)
    items.push_back(to_string(shapes[index]));
  if (shapes.size() > kMaxListedShapeCount)
    items.push_back(fmt::format("and {} more", shapes.size() - kMaxListedShapeCount));
  return items.empty() ? "" : fmt::format(" It allows {}.", fmt::join(items, ", "));
}

void append_input_notes(const std::string& name, const InputConstraints& constraints, std::vector<std::string>& notes) {
  if (!constraints.default_shape.empty()) {
    notes.push_back(fmt::format("\"{}\" is flexible, and its default shape is {}.{}", name,
                                to_string(constraints.default_shape), format_allowed_shapes(constraints)));
  }
  if (!constraints.colour_space.empty()) {
    notes.push_back(
        fmt::format("\"{}\" is an image ({}): give pixel values from 0 to 255.", name, constraints.colour_space));
  }
  if (!constraints.scaled_value_name.empty()) {
    notes.back() +=
        fmt::format(" The program multiplies them by {:.4g} and adds {:.4g}.",
                    fmt::join(to_floats(constraints.scale), ", "), fmt::join(to_floats(constraints.bias), ", "));
  }
  if (constraints.is_state)
    notes.push_back(fmt::format("\"{}\" is a state: it starts at zero, unless you give it.", name));
  if (constraints.default_value) {
    notes.push_back(
        fmt::format("\"{}\" is optional, and its default is {:g}.", name, to_float(constraints.default_value)));
  }
}

}  // namespace

std::vector<std::string> attach_input_constraints(const Function& function, Graph& graph) {
  std::vector<std::string> notes;
  for (size_t index = 0; index < function.body.inputs.size(); ++index) {
    const Variable& input = function.body.inputs[index];
    const auto constraints_it = function.input_constraints.find(input.name);
    if (constraints_it == function.input_constraints.end() && !input.type.is_state) continue;
    InputConstraints constraints =
        constraints_it == function.input_constraints.end() ? InputConstraints() : constraints_it->second;
    constraints.is_state = input.type.is_state;
    remove_invalid_shapes(constraints);
    if (!constraints.colour_space.empty()) detect_image_scaling(graph, graph.inputs[index], constraints);
    append_input_notes(input.name, constraints, notes);
    graph.values[graph.inputs[index]].constraints = std::make_shared<const InputConstraints>(std::move(constraints));
  }
  return notes;
}

}  // namespace tensorblame::coreml
