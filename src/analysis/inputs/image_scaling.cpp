#include "analysis/inputs/image_scaling.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <map>
#include <set>

#include "analysis/inputs/constraints.h"
#include "analysis/inputs/diagnostics.h"
#include "executor/executor.h"
#include "graph/dependence.h"
#include "graph/input_constraints.h"
#include "kernels/convert.h"
#include "kernels/elementwise.h"
#include "numerics/input_heuristics.h"
#include "numerics/tensor_reductions.h"

namespace tensorblame {
namespace {

// An affine function of an image, averaged over its channels.
struct AffineMap {
  double scale = 1;
  double bias = 0;

  double apply_to(double value) const { return value * scale + bias; }
  bool operator==(const AffineMap&) const = default;
};

// The preprocessing that a model with a tensor input expects its caller to apply to pixels.
enum class Preprocessing : uint8_t { image_scaling, none, unit_range };

bool is_image_input(const ValueInfo& input) { return input.constraints && !input.constraints->colour_space.empty(); }

// Returns the only node that reads the elements of `id`, if its other inputs are small constants and its traits allow
// an affine function of each element. Otherwise returns null.
const Node* find_pointwise_consumer(const Graph& model, ValueId id, const std::vector<ValueCategory>& categories) {
  std::vector<NodeId> consumers = model.values[id].consumers;
  std::erase_if(consumers, [&](NodeId consumer) { return model.nodes[consumer].has_trait(kReadsShape); });
  if (consumers.size() != 1) return nullptr;
  const Node& node = model.nodes[consumers.front()];
  const auto is_source_or_literal = [&](ValueId input) {
    return input == id || input == kNoValue || categories[input] == ValueCategory::literal;
  };
  const bool is_pointwise = node.op != nullptr && node.outputs.size() == 1 && node.outputs.front() != kNoValue &&
                            !node.has_trait(kContraction | kClamps | kQuantises | kDiscontinuous) &&
                            std::ranges::all_of(node.inputs, is_source_or_literal);
  return is_pointwise ? &node : nullptr;
}

// Returns the function of the longest affine chain of nodes that starts at value `source`, which has `shape`.
AffineMap measure_normalisation(const Graph& model, ValueId source, const Shape& shape) try {
  const std::vector<ValueCategory> categories = categorise_values(model);
  const RunOptions options{.precision_policy = [](NodeId) { return PrecisionConfig{}; }};
  const auto make_uniform_image = [&](double value) {
    return Tensor::scalar(value, model.values[source].type.value_or(DType::f32)).broadcast_to(shape);
  };
  // Two of the images determine the function, and the third verifies that it is affine.
  std::array images = {make_uniform_image(0), make_uniform_image(kMaxRawPixelValue), make_uniform_image(1)};
  AffineMap normalisation;
  while (const Node* node = find_pointwise_consumer(model, source, categories)) {
    const ValueId output = node->outputs.front();
    for (Tensor& image : images) {
      const int64_t element_count = image.count();
      image = GraphExecution(model, {{source, image}}, {output}, options).take_value(output).tensor;
      if (!image || image.count() != element_count) return normalisation;
    }
    const double bias = compute_element_mean(images[0]);
    const AffineMap fit{(compute_element_mean(images[1]) - bias) / kMaxRawPixelValue, bias};
    const double residual = std::abs(fit.apply_to(1) - compute_element_mean(images[2]));
    if (!(residual < get_unit_roundoff(DType::f32) * std::abs(fit.scale))) break;
    normalisation = fit;
    source = output;
  }
  return normalisation;
} catch (const Error&) {
  return {};  // the analysis reports the node that fails
}

// Returns the relative distance, from 0 to 1, between the functions at the minimum and maximum pixel values.
double compute_map_distance(const AffineMap& map, const AffineMap& other_map) {
  double difference = 0;
  double magnitude = 0;
  for (const double pixel : {0.0, kMaxRawPixelValue}) {
    difference += std::abs(map.apply_to(pixel) - other_map.apply_to(pixel));
    magnitude += std::abs(map.apply_to(pixel)) + std::abs(other_map.apply_to(pixel));
  }
  return difference / magnitude;
}

// Returns the input of `other_model` that receives the same values as `input` of `model`, or kNoValue.
ValueId find_matching_input(const Graph& model, ValueId input, const Graph& other_model) try {
  const Graph* const models[] = {&model, &other_model};
  for (const inputs::InputSlot& slot : inputs::create_input_slots(models, {.allow_unmatched_inputs = true}, {})) {
    if (slot.ports.size() == 2 && slot.ports.front().info == &model.values[input])
      return other_model.inputs[slot.ports.back().index];
  }
  return kNoValue;
} catch (const Error&) {
  return kNoValue;  // matching needs the user's shapes, or `create_samples` reports the same error
}

// Dynamic axes have size 1.
Shape get_minimal_shape(const ValueInfo& value) {
  Shape shape;
  for (const Dimension& dimension : value.shape.value_or(std::vector<Dimension>()))
    shape.push_back(std::max<int64_t>(dimension.size, 1));
  return shape;
}

// Selects the preprocessing under which the normalisation of `other_model` is closest to that of `model`.
Preprocessing infer_preprocessing(const Graph& model, ValueId input, ValueId scaled_id, const Graph& other_model) {
  const ValueId other_input = find_matching_input(model, input, other_model);
  if (other_input == kNoValue) return Preprocessing::image_scaling;
  const ValueInfo& other_info = other_model.values[other_input];
  if (other_info.type == DType::u8) return Preprocessing::none;
  const AffineMap expected = measure_normalisation(other_model, other_input, get_minimal_shape(other_info));
  if (expected == AffineMap()) return Preprocessing::image_scaling;

  const InputConstraints& image = *model.values[input].constraints;
  const AffineMap scaling{compute_element_mean(image.scale), compute_element_mean(image.bias)};
  const AffineMap remainder = measure_normalisation(model, scaled_id, get_minimal_shape(model.values[input]));
  // The solution of expected(implied(pixel)) = remainder(scaling(pixel)).
  const AffineMap implied{scaling.scale * remainder.scale / expected.scale,
                          (remainder.apply_to(scaling.bias) - expected.bias) / expected.scale};
  const double identity_distance = compute_map_distance(implied, {});
  const double unit_range_distance = compute_map_distance(implied, {1 / kMaxRawPixelValue});
  // If `model` has no normalisation after the scaling, the scaling is the counterpart of `expected` and must remain.
  if (remainder != AffineMap() && compute_map_distance(implied, scaling) <= identity_distance &&
      compute_map_distance(implied, scaling) <= unit_range_distance)
    return Preprocessing::image_scaling;
  return unit_range_distance < identity_distance ? Preprocessing::unit_range : Preprocessing::none;
}

// Makes `input` take pixels from 0 to 1 by multiplying the scale constant by the maximum pixel value.
void rescale_to_unit_range(Graph& model, ValueId input) {
  auto constraints = std::make_shared<InputConstraints>(*model.values[input].constraints);
  const auto is_scale = [&](ValueId id) {
    const Tensor& constant = model.values[id].constant;
    return constant && constant.buffer() == constraints->scale.buffer() &&
           constant.offset() == constraints->scale.offset();
  };
  for (ValueId id = model.find_value(constraints->scaled_value_name); id != input;) {
    Node& node = model.nodes[model.values[id].producer];
    id = node.inputs.front();
    if (!is_scale(node.inputs.back())) continue;
    ValueInfo scale = model.values[node.inputs.back()];  // a copy, because other nodes may share the constant
    scale.name += "/unit_range";
    scale.constant = (as_floats(scale.constant) * Tensor::scalar(kMaxRawPixelValue)).with_type(scale.constant.type());
    node.inputs.back() = model.add_value(std::move(scale));
    break;
  }
  constraints->scaled_value_name.clear();
  constraints->scale = Tensor::scalar(1 / kMaxRawPixelValue);
  constraints->bias = Tensor::scalar(0);
  constraints->is_prescaled = true;
  model.values[input].constraints = std::move(constraints);
}

Interval compute_image_range(const InputConstraints& image) {
  if (!image.is_prescaled) return {0, kMaxRawPixelValue};
  const Tensor white = as_floats(image.scale) * Tensor::scalar(kMaxRawPixelValue) + image.bias;
  return {std::min(get_min_element(image.bias), get_min_element(white)),
          std::max(get_max_element(image.bias), get_max_element(white))};
}

// A range of at most `kMaxScaledPixelValue` pixel levels is that of scaled values, as in `are_raw_pixels`. An excess of
// up to as many levels is allowed, because an image has one scale where the preprocessing may have one per channel.
bool is_consistent_range(Interval input_range, Interval image_range) {
  const double tolerance = (image_range.high - image_range.low) * kMaxScaledPixelValue / kMaxRawPixelValue;
  const double input_width = input_range.high - input_range.low;
  return input_range.low >= image_range.low - tolerance && input_range.high <= image_range.high + tolerance &&
         (input_width == 0 || input_width > tolerance);
}

}  // namespace

std::optional<Graph> remove_pixel_scaling(const Graph& model, const Graph& other_model) {
  if (std::ranges::any_of(other_model.inputs, [&](ValueId id) { return is_image_input(other_model.values[id]); }))
    return std::nullopt;
  std::optional<Graph> result;
  std::set<ValueId> removed_values;
  for (const ValueId input : model.inputs) {
    const ValueInfo& image = model.values[input];
    if (!image.constraints || image.constraints->scaled_value_name.empty() || image.constraints->is_prescaled) continue;
    const ValueId scaled_id = model.find_value(image.constraints->scaled_value_name);
    if (scaled_id == kNoValue) continue;
    const Preprocessing preprocessing = infer_preprocessing(model, input, scaled_id, other_model);
    const bool has_scale_node = to_floats(image.constraints->scale) != std::vector{1.0};
    if (preprocessing == Preprocessing::none || (preprocessing == Preprocessing::unit_range && !has_scale_node))
      continue;
    if (!result) result = model;
    if (preprocessing == Preprocessing::unit_range) {
      rescale_to_unit_range(*result, input);
      continue;
    }
    for (ValueId id = scaled_id; id != input; id = model.nodes[model.values[id].producer].inputs.front())
      removed_values.insert(id);
    for (Node& node : result->nodes) std::ranges::replace(node.inputs, scaled_id, input);
    std::ranges::replace(result->outputs, scaled_id, input);
    auto constraints = std::make_shared<InputConstraints>(*image.constraints);
    constraints->is_prescaled = true;
    result->values[input].constraints = std::move(constraints);
    result->values[input].type = model.values[scaled_id].type;
  }
  if (!result) return result;
  std::erase_if(result->nodes, [&](const Node& node) {
    return !node.outputs.empty() && removed_values.contains(node.outputs.front());
  });
  result->link_nodes();
  return result;
}

Diagnostics find_image_range_mismatches(std::span<const Graph* const> models, const InputRequest& request) {
  const auto has_image_input = [](const Graph* model) {
    return std::ranges::any_of(model->inputs, [&](ValueId id) { return is_image_input(model->values[id]); });
  };
  if (std::ranges::count_if(models, has_image_input) != 1) return {};
  struct Ranges {
    Interval image;
    Interval input{HUGE_VAL, -HUGE_VAL};  // over all samples
  };
  std::map<std::string, Ranges> ranges_by_input;
  for (const std::vector<UserInputTensor>& user_inputs : request.user_inputs) {
    for (const inputs::InputSlot& slot : inputs::create_input_slots(models, request, user_inputs)) {
      const InputConstraints* image = inputs::find_image_constraints(slot);
      if (image == nullptr || slot.is_unmatched || slot.user_input == nullptr) continue;
      const Tensor& tensor = slot.user_input->tensor;
      if (tensor.count() == 0 || inputs::are_raw_pixels(tensor)) continue;
      Interval& range =
          ranges_by_input.try_emplace(slot.name(), Ranges{compute_image_range(*image)}).first->second.input;
      range = {std::min(range.low, get_min_element(tensor)), std::max(range.high, get_max_element(tensor))};
    }
  }
  Diagnostics mismatches;
  for (const auto& [name, ranges] : ranges_by_input) {
    if (is_consistent_range(ranges.input, ranges.image)) continue;
    mismatches.push_back(diagnostics::kImageRangeMismatch(name, {ranges.image.low, ranges.image.high},
                                                          {ranges.input.low, ranges.input.high}));
  }
  return mismatches;
}

}  // namespace tensorblame
