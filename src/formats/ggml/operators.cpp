#include "formats/ggml/operators.h"

#include <algorithm>
#include <bit>
#include <string>
#include <utility>

#include "formats/ggml/ops/common.h"
#include "support/fail.h"
#include "support/plain_text.h"

namespace tensorblame::ggml {
namespace {

// `item` is one item of OperatorDefinition::parameters.
Attribute parse_parameter(std::string_view item, int32_t word) {
  const std::string name(item.substr(0, item.find(':')));
  const std::string_view kind = item.substr(name.size() + 1);
  if (kind == "i") return {name, int64_t{word}};
  if (kind == "f") return {name, static_cast<double>(std::bit_cast<float>(word))};
  const std::string prefix = std::to_string(word) + '=';
  for (const std::string_view option : split(kind, '|')) {
    if (option.starts_with(prefix)) return {name, std::string(option.substr(prefix.size()))};
  }
  fail<Unsupported>("the value {} of the parameter \"{}\" is not supported", word, name);
}

}  // namespace

std::vector<const OperatorDefinition*> get_all_operators() {
  std::vector<const OperatorDefinition*> definitions;
  for (const std::span<const OperatorDefinition> table :
       {get_arithmetic_operators(), get_attention_operators(), get_matmul_operators(), get_recurrent_operators(),
        get_shape_operators()}) {
    for (const OperatorDefinition& definition : table) definitions.push_back(&definition);
  }
  return definitions;
}

const OperatorDefinition* find_operator(std::string_view name) {
  static const std::vector<const OperatorDefinition*> definitions = get_all_operators();
  const auto definition =
      std::ranges::find(definitions, name, [](const OperatorDefinition* entry) { return entry->op.name; });
  return definition == definitions.end() ? nullptr : *definition;
}

std::vector<Attribute> parse_parameters(const OperatorDefinition& definition, std::span<const int32_t> words) {
  const std::vector<std::string_view> items =
      definition.parameters.empty() ? std::vector<std::string_view>() : split(definition.parameters, ' ');
  std::vector<Attribute> attributes;
  for (size_t index = 0; index < words.size(); ++index) {
    if (index < items.size()) {
      if (items[index] != "_") attributes.push_back(parse_parameter(items[index], words[index]));
    } else if (words[index] != 0) {
      fail<Unsupported>("parameter word {} is {}, but only 0 is supported", index, words[index]);
    }
  }
  return attributes;
}

Node make_node(std::string_view op_name, std::vector<ValueId> inputs, std::vector<Attribute> attributes) {
  const Operator& op = find_operator(op_name)->op;
  return {.op_type = std::string(op_name),
          .op = &op,
          .traits = op.traits,
          .attributes = std::move(attributes),
          .inputs = std::move(inputs)};
}

Shape remove_leading_unit_axes(Shape shape) {
  while (shape.size() > 1 && shape.front() == 1) shape.erase(shape.begin());
  return shape;
}

Tensor remove_leading_unit_axes(const Tensor& x) { return reshape(x, remove_leading_unit_axes(x.shape())); }

Tensor crop_to_shape(const Tensor& x, const Shape& shape) {
  const Shape sizes = add_leading_unit_axes(shape);
  Tensor result = add_leading_unit_axes(x);
  for (int axis = 0; axis < kRank; ++axis) result = result.slice(axis, 0, sizes[axis]);
  return remove_leading_unit_axes(result);
}

}  // namespace tensorblame::ggml
