#include "analysis/root_cause/parameter_listing.h"

#include <absl/strings/numbers.h>
#include <fmt/format.h>

#include <algorithm>
#include <cstdlib>

#include "kernels/convert.h"
#include "numerics/parameter_search_limits.h"
#include "support/plain_text.h"
#include "support/vector_utils.h"

namespace tensorblame {
namespace {

// A default value has no Attribute, so its type follows from its text.
ParameterValue parse_attribute_value(const ResolvedAttribute& attribute) {
  if (attribute.float_value) return *attribute.float_value;
  const std::string& text = attribute.text;
  int64_t number = 0;
  if (absl::SimpleAtoi(text, &number)) return number;
  if (!text.starts_with('[')) return text;
  Shape numbers;
  for (const std::string_view item : split(std::string_view(text).substr(1, text.size() - 2), ',')) {
    if (!absl::SimpleAtoi(std::string(item), &number)) return text;
    numbers.push_back(number);
  }
  return numbers;
}

ParameterValue read_literal_value(const Tensor& literal) {
  if (is_float(literal.type())) return to_float(literal);
  return literal.count() == 1 ? ParameterValue(to_int(literal)) : ParameterValue(to_ints(literal));
}

// Returns `value` as an attribute or, if `literal` is not empty, as a tensor with its type and shape.
Attribute make_assigned_value(const std::string& name, const ParameterValue& value, const Tensor& literal) {
  if (const auto* number = std::get_if<int64_t>(&value))
    return literal ? Attribute{name, Tensor::from_ints({number, 1}, literal.shape(), literal.type())}
                   : Attribute{name, *number};
  if (const auto* number = std::get_if<double>(&value))
    return literal ? Attribute{name, Tensor::from_floats({number, 1}, literal.shape(), literal.type())}
                   : Attribute{name, *number};
  if (const auto* list = std::get_if<Shape>(&value))
    return literal ? Attribute{name, Tensor::from_ints(*list, literal.shape(), literal.type())}
                   : Attribute{name, *list};
  return {name, std::get<std::string>(value)};
}

Parameter make_node_parameter(NodeId id, const std::string& attribute, int input_index, ParameterValue value,
                              const Tensor& literal) {
  return {.attribute = attribute,
          .input_index = input_index,
          .value = std::move(value),
          .nodes = {id},
          .make_assignments = [=](const ParameterValue& new_value) {
            return std::vector<Assignment>{{id, input_index, make_assigned_value(attribute, new_value, literal)}};
          }};
}

Parameter tie_parameters(const std::vector<Parameter>& members) {
  Parameter tied = members.front();
  for (const Parameter& member : std::span(members).subspan(1)) append(tied.nodes, member.nodes);
  tied.make_assignments = [members](const ParameterValue& value) {
    std::vector<Assignment> assignments;
    for (const Parameter& member : members) append(assignments, member.make_assignments(value));
    return assignments;
  };
  return tied;
}

// Sentinels such as the end of an open slice have no adjacent values.
bool is_sentinel_integer(int64_t value) { return value >= INT32_MAX || value <= -INT32_MAX; }

Shape list_alternative_integers(int64_t value) {
  // These come first, because they usually mean false, true and unlimited.
  Shape values = {0, 1, -1};
  for (int64_t magnitude = 2; magnitude <= kMaxEnumeratedInteger; ++magnitude) values.push_back(magnitude);
  append(values, {-2, -3});
  if (!is_sentinel_integer(value)) append(values, {value - 1, value + 1, 2 * value, value / 2, -value});
  return values;
}

Shape shift_elements(Shape list, size_t first, size_t end, int64_t offset) {
  for (size_t index = first; index < end; ++index) list[index] += is_sentinel_integer(list[index]) ? 0 : offset;
  return list;
}

// Padding lists hold the starts in one half and the ends in the other, or hold adjacent pairs.
std::vector<Shape> list_alternative_lists(const Shape& list) {
  const size_t size = list.size();
  std::vector<Shape> lists = {{list.rbegin(), list.rend()}, list, Shape(size, 0), Shape(size, 1), Shape(size, 2)};
  std::rotate(lists[1].begin(), lists[1].begin() + std::ssize(list) / 2, lists[1].end());
  for (const int64_t offset : {-1, 0, 1}) {
    for (const int64_t end_offset : {-1, 0, 1})
      lists.push_back(shift_elements(shift_elements(list, 0, size / 2, offset), size / 2, size, end_offset));
  }
  for (size_t first = 0; first < size; ++first) {
    for (const int64_t offset : {-1, 1}) lists.push_back(shift_elements(list, first, first + 1, offset));
    for (size_t second = first + 1; second < size; ++second) {
      lists.push_back(list);
      std::swap(lists.back()[first], lists.back()[second]);
    }
  }
  for (Shape permutation = list; size <= kMaxPermutedListLength;) {
    std::next_permutation(permutation.begin(), permutation.end());
    if (permutation == list) break;
    lists.push_back(permutation);
  }
  if (size != 1) return lists;
  for (const int64_t value : list_alternative_integers(list[0])) lists.push_back({value});
  return lists;
}

// Returns true if `other` has the type of `value`, and cannot make a shape much larger than `value` does.
bool is_comparable_list(const ParameterValue& value, const ParameterValue& other) {
  const auto* list = std::get_if<Shape>(&value);
  const auto* other_list = std::get_if<Shape>(&other);
  const auto is_near = [](int64_t element, int64_t other_element) {
    return is_sentinel_integer(element) ||
           (other_element >= -kMaxEnumeratedInteger && other_element <= 2 * std::abs(element) + kMaxEnumeratedInteger);
  };
  return list != nullptr && other_list != nullptr && std::ranges::equal(*list, *other_list, is_near);
}

}  // namespace

std::vector<Parameter> list_node_parameters(const SliceEvaluator& evaluator, NodeId id) {
  const Node& node = evaluator.slice().graph.nodes[id];
  std::vector<Parameter> parameters;
  for (const ResolvedAttribute& attribute : evaluator.get_attributes(id)) {
    if (attribute.text != node.op_type && std::ranges::count(parameters, attribute.name, &Parameter::attribute) == 0)
      parameters.push_back(make_node_parameter(id, attribute.name, -1, parse_attribute_value(attribute), {}));
  }
  // In exact mode, the scales of a quantiser and its dequantiser cancel.
  if (node.has_trait(kQuantises | kDequantises)) return parameters;
  for (int input_index = 0; input_index < std::ssize(node.inputs); ++input_index) {
    const Tensor operand = evaluator.get_operand(id, input_index);
    if (operand.count() > 0 && operand.count() <= (is_float(operand.type()) ? 1 : kMaxLiteralElementCount))
      parameters.push_back(make_node_parameter(id, "", input_index, read_literal_value(operand), operand));
  }
  return parameters;
}

std::vector<Parameter> list_parameters(const SliceEvaluator& evaluator) {
  const std::vector<Node>& nodes = evaluator.slice().graph.nodes;
  std::vector<std::vector<Parameter>> groups;
  for (const NodeId id : evaluator.slice().get_compute_nodes()) {
    if (nodes[id].capture_count > 0) continue;
    for (Parameter& parameter : list_node_parameters(evaluator, id)) {
      const auto group = std::ranges::find_if(groups, [&](const std::vector<Parameter>& members) {
        const Parameter& first = members.front();
        return first.is_equivalent(parameter) && nodes[first.nodes.front()].op_type == nodes[id].op_type;
      });
      (group == groups.end() ? groups.emplace_back() : *group).push_back(std::move(parameter));
    }
  }
  std::vector<Parameter> parameters;
  for (const std::vector<Parameter>& members : groups) {
    if (members.size() > 1) parameters.push_back(tie_parameters(members));
  }
  for (std::vector<Parameter>& members : groups) append(parameters, std::move(members));
  return parameters;
}

bool may_affect_shape(SliceEvaluator& evaluator, const Parameter& parameter) {
  ParameterValue probe = parameter.value;
  if (auto* number = std::get_if<double>(&probe)) *number = 2 * std::abs(*number) + 1;
  if (auto* number = std::get_if<int64_t>(&probe)) *number = *number > 1 ? *number / 2 : 2;
  if (auto* list = std::get_if<Shape>(&probe)) list->assign(list->size(), 0);
  return !evaluator.preserves_shape(parameter.make_assignments(probe));
}

std::vector<ParameterValue> list_alternative_values(SliceEvaluator& evaluator, const Parameter& parameter,
                                                    std::span<const Parameter> other_parameters) {
  std::vector<ParameterValue> values;
  const auto add_value = [&](const ParameterValue& value) {
    if (value != parameter.value && std::ranges::count(values, value) == 0) values.push_back(value);
  };
  if (const auto* text = std::get_if<std::string>(&parameter.value)) {
    if (*text == "True" || *text == "False") return {std::string(*text == "True" ? "False" : "True")};
    for (const std::string& name : evaluator.list_enum_values(parameter.nodes.front(), parameter.attribute))
      add_value(name);
  } else if (const auto* number = std::get_if<int64_t>(&parameter.value)) {
    for (const int64_t value : list_alternative_integers(*number)) add_value(value);
    if (may_affect_shape(evaluator, parameter)) return values;
    for (const Parameter& other : other_parameters) {
      // A sentinel would overflow the arithmetic on a window size or an offset.
      const auto* other_number = std::get_if<int64_t>(&other.value);
      if (other_number != nullptr && !is_sentinel_integer(*other_number)) add_value(other.value);
    }
  } else if (const auto* list = std::get_if<Shape>(&parameter.value)) {
    if (std::ssize(*list) > kMaxLiteralElementCount) return values;
    for (const Parameter& other : other_parameters) {
      if (is_comparable_list(parameter.value, other.value)) add_value(other.value);
    }
    for (const Shape& value : list_alternative_lists(*list)) add_value(value);
  }
  return values;
}

std::string format_parameter_value(const ParameterValue& value) {
  if (const auto* number = std::get_if<int64_t>(&value)) return std::to_string(*number);
  if (const auto* number = std::get_if<double>(&value)) return fmt::format("{}", static_cast<float>(*number));
  if (const auto* list = std::get_if<Shape>(&value)) return fmt::format("[{}]", fmt::join(*list, ", "));
  return std::get<std::string>(value).empty() ? "unset" : std::get<std::string>(value);
}

}  // namespace tensorblame
