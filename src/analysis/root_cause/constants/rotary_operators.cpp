#include "analysis/root_cause/constants/rotary_operators.h"

#include <algorithm>
#include <cmath>
#include <optional>
#include <utility>

#include "kernels/attention.h"
#include "kernels/convert.h"
#include "kernels/elementwise.h"
#include "kernels/rounding.h"
#include "kernels/tensor_manipulation.h"
#include "numerics/scaled_distance.h"
#include "tensorblame/error.h"

namespace tensorblame {
namespace {

constexpr size_t kPositionInputIndex = 1;

void run_table_rotation(OperatorContext& context) {
  context.set_output(apply_rotary_embedding(context.input(0), context.get_attribute<Tensor>("cosines"),
                                            context.get_attribute<Tensor>("sines"),
                                            context.get_bool_attribute("interleaved")));
}

constexpr Operator kTableRotation = {"TableRotation", run_table_rotation};

// Returns a shape for one token, and one for each axis of `feature_shape` that may have the tokens.
std::vector<Shape> list_position_shapes(const Shape& feature_shape) {
  std::vector<Shape> shapes(feature_shape.size(), Shape(feature_shape.size(), 1));
  for (size_t axis = 0; axis + 1 < shapes.size(); ++axis) shapes[axis + 1][axis] = feature_shape[axis];
  return shapes;
}

// Runs a node of a slice on a first input of ones.
class RotaryProbe {
 public:
  RotaryProbe(const Graph& graph, const Node& node, Shape shape)
      : graph_(graph), node_(node), shape_(std::move(shape)) {}

  std::optional<RotaryNode> fit_rotary_node() const {
    const std::optional<RotaryConstant> constant = measure_frequencies();
    if (!constant || constant->layout.repetition == RotaryLayout::Repetition::none) return std::nullopt;
    RotaryNode result{.parameters = constant->parameters,
                      .is_interleaved = constant->layout.repetition == RotaryLayout::Repetition::interleaved};
    const Tensor expected = run_on_ones(node_, get_positions());
    // A multimodal embedding has several runs of positions, which are equal for text.
    const Tensor positions = as_floats(reshape(get_positions(), {get_positions().count()})).with_type(DType::f64);
    for (const Shape& shape : list_position_shapes(shape_)) {
      if (get_element_count(shape) > positions.count()) continue;
      result.positions = reshape(positions.slice(0, 0, get_element_count(shape)), shape);
      const Node replacement = replace_rotary_parameters(node_, result, result.parameters);
      if (tensors_match(expected, run_on_ones(replacement, get_positions()))) return result;
    }
    return std::nullopt;
  }

 private:
  const Tensor& get_positions() const { return graph_.values[node_.inputs[kPositionInputIndex]].constant; }

  Tensor run_on_ones(const Node& node, const Tensor& positions) const {
    std::vector<Value> inputs;
    inputs.reserve(node.inputs.size());
    for (const ValueId id : node.inputs) inputs.emplace_back(id == kNoValue ? Tensor() : graph_.values[id].constant);
    inputs[0] = full(shape_, 1, DType::f32);
    inputs[kPositionInputIndex] = positions;
    NodeLog log;
    return run_node(graph_, node, inputs, {}, log).front().tensor;
  }

  // Returns the first row of the result if every position is `position`.
  std::vector<double> compute_row(double position) const {
    const Tensor result = run_on_ones(node_, full(get_positions().shape(), position, get_positions().type()));
    return to_floats(reshape(result, {get_element_count(shape_)}).slice(0, 0, shape_.back()));
  }

  // At positions 1 and -1, a feature is the cosine of its frequency plus and minus the sine.
  std::optional<RotaryConstant> measure_frequencies() const {
    const std::vector<double> forward_row = compute_row(1);
    const std::vector<double> backward_row = compute_row(-1);
    std::vector<double> frequencies;
    frequencies.reserve(forward_row.size());
    for (size_t index = 0; index < forward_row.size() && forward_row[index] != backward_row[index]; ++index) {
      const double angle =
          std::atan2(std::abs(forward_row[index] - backward_row[index]), forward_row[index] + backward_row[index]);
      frequencies.push_back(round_to(angle, DType::f32));
    }
    std::optional<RotaryConstant> constant =
        fit_rotary_constant(Tensor::from_floats(frequencies, {std::ssize(frequencies)}), 0, 1);
    if (constant) constant->parameters.amplitude = compute_row(0).front();
    return constant;
  }

  const Graph& graph_;
  const Node& node_;
  Shape shape_;  // of the first input
};

}  // namespace

std::vector<RotaryNode> find_rotary_nodes(const IncrementalExecutor& executor, const BackwardSlice& slice) {
  std::vector<RotaryNode> rotary_nodes;
  for (NodeId id = 0; id < std::ssize(slice.graph.nodes); ++id) {
    const Node& node = slice.graph.nodes[id];
    if (node.traits != 0 || node.outputs.size() != 1 || node.inputs.size() <= kPositionInputIndex ||
        node.inputs[0] == kNoValue || node.inputs[kPositionInputIndex] == kNoValue)
      continue;
    const Tensor& positions = slice.graph.values[node.inputs[kPositionInputIndex]].constant;
    const TensorSample& features = executor.sample(slice.source_values[node.inputs[0]]);
    const auto is_constant = [&](ValueId input) { return input == kNoValue || slice.graph.values[input].constant; };
    if (!positions || positions.type() != DType::i64 || features.is_integer || features.shape.size() < 2 ||
        !std::all_of(node.inputs.begin() + 1, node.inputs.end(), is_constant))
      continue;
    try {
      if (std::optional<RotaryNode> rotary_node = RotaryProbe(slice.graph, node, features.shape).fit_rotary_node()) {
        rotary_node->id = id;
        rotary_nodes.push_back(*std::move(rotary_node));
      }
    } catch (const Error&) {
      // The integers are not positions.
    }
  }
  return rotary_nodes;
}

Node replace_rotary_parameters(Node node, const RotaryNode& rotary_node, const RotaryParameters& parameters) {
  const Tensor frequencies = Tensor::from_floats(parameters.frequencies, {std::ssize(parameters.frequencies)});
  // Frameworks compute the angles in float32.
  const Tensor angles = round_to(rotary_node.positions * frequencies, DType::f32);
  node.op = &kTableRotation;
  node.attributes = {{"cosines", apply(UnaryOp::cos, angles) * parameters.amplitude},
                     {"sines", apply(UnaryOp::sin, angles) * parameters.amplitude},
                     {"interleaved", static_cast<int64_t>(rotary_node.is_interleaved)}};
  return node;
}

}  // namespace tensorblame
