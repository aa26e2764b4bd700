#include "analysis/operator_tests/operands.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "graph/dependence.h"
#include "kernels/convert.h"
#include "kernels/elementwise.h"
#include "kernels/rounding.h"
#include "numerics/tensor_reductions.h"

namespace tensorblame {
namespace {

Tensor& get_mutable_operand(OperatorTestCase& test_case, ValueId id) {
  const auto input = std::ranges::find(test_case.graph.inputs, id);
  if (input == test_case.graph.inputs.end()) return test_case.graph.values[id].constant;
  return test_case.inputs[input - test_case.graph.inputs.begin()];
}

std::pair<double, double> get_value_range(const Tensor& tensor) {
  return {get_min_element(tensor), get_max_element(tensor)};
}

Tensor generate_random_floats(const Tensor& original, RandomEngine& random) {
  constexpr double kMinPositiveOperand = 1.0 / 16;
  const auto [minimum, maximum] = get_value_range(original);
  Tensor values = sample_approximate_normal(original.shape(), random);
  if (minimum >= 0) values = apply(UnaryOp::abs, values) + kMinPositiveOperand;
  if (minimum >= -1 && maximum <= 1) values = values / 4;  // the samples' magnitude is below 4
  if (original.rank() == 1 && minimum < maximum && std::ranges::is_sorted(to_floats(original))) {
    std::vector<double> sorted_values = to_floats(values);
    std::ranges::sort(sorted_values);
    values = Tensor::from_floats(sorted_values, original.shape());
  }
  return round_to(std::move(values), original.type());
}

Tensor generate_random_indices(const Tensor& original, RandomEngine& random) {
  const std::pair<double, double> range = get_value_range(original);
  const auto index_count = static_cast<uint64_t>(range.second - range.first) + 1;
  const auto sample_index = [&](int64_t) { return range.first + static_cast<double>(random() % index_count); };
  return as_ints(generate_tensor(original.shape(), sample_index)).with_type(original.type());
}

}  // namespace

void randomise_operands(OperatorTestCase& test_case, RandomEngine& random) {
  const Node& node = test_case.node();
  for (size_t input_index = 0; input_index < node.inputs.size(); ++input_index) {
    const ValueId id = node.inputs[input_index];
    if (id == kNoValue || (input_index > 0 && node.has_trait(kQuantises | kDequantises))) continue;
    Tensor& operand = get_mutable_operand(test_case, id);
    const bool is_literal = test_case.graph.values[id].constant && operand.count() <= kMaxLiteralElementCount;
    if (is_literal || operand.count() == 0) continue;
    if (is_float(operand.type())) {
      operand = generate_random_floats(operand, random);
    } else if (input_index == 1 && node.has_trait(kGather) && operand.type() != DType::boolean) {
      operand = generate_random_indices(operand, random);
    }
  }
}

void convert_operand_types(OperatorTestCase& test_case, DType source_type, DType target_type) {
  for (const ValueId id : test_case.node().inputs) {
    if (id == kNoValue || get_mutable_operand(test_case, id).type() != source_type) continue;
    Tensor& operand = get_mutable_operand(test_case, id);
    operand = round_to(operand, target_type, {.saturate = true});
    test_case.graph.values[id].type = target_type;
  }
  for (Attribute& attribute : test_case.graph.nodes.front().attributes) {
    double* scalar = std::get_if<double>(&attribute.value);
    if (scalar != nullptr && std::isfinite(*scalar))
      *scalar = std::clamp(*scalar, get_dtype_info(target_type).lowest, get_dtype_info(target_type).highest);
  }
}

Tensor generate_placeholder(const ValueInfo& value, RandomEngine& random) {
  if (!value.type || !value.shape) return {};
  Shape shape;
  for (const Dimension& axis : *value.shape) {
    if (axis.size < 0) return {};
    shape.push_back(axis.size);
  }
  if (is_float(*value.type)) return round_to(sample_approximate_normal(shape, random), *value.type);
  const bool is_mask = *value.type == DType::boolean;
  return as_ints(generate_tensor(shape, [&](int64_t) { return is_mask ? random() % 2 : 0; })).with_type(*value.type);
}

}  // namespace tensorblame
