#include "formats/aten/signature.h"

#include <fmt/format.h>

#include <algorithm>

#include "formats/aten/node.h"
#include "formats/aten/schema.h"
#include "formats/signature.h"

namespace tensorblame::aten {
namespace {

// Infers the type of `argument` from its value, for an operator with no known schema.
std::string infer_argument_type(const Argument& argument) {
  constexpr std::string_view kTypes[] = {"Optional[Tensor]", "bool", "int", "float", "str", "Tensor", "number"};
  const std::string_view type = argument.items.empty() ? "int" : kTypes[argument.items.front().index()];
  return argument.is_list ? fmt::format("List[{}]", type) : std::string(type);
}

std::string format_signature_item(const OperatorTestCase& test_case, const ArgumentValue& item, DType default_dtype,
                                  bool is_in_list) {
  const auto format_value = [&]<class T>(const T& value) -> std::string {
    if constexpr (std::is_same_v<T, std::monostate>) {
      return is_in_list ? "None" : "?";
    } else if constexpr (std::is_same_v<T, bool>) {
      return value ? "True" : "False";
    } else if constexpr (std::is_same_v<T, double>) {
      return format_python_float(value);
    } else if constexpr (std::is_same_v<T, TensorId>) {
      const Tensor& operand = test_case.get_operand(value.id);
      return (is_in_list && operand ? format_shape_suffix(operand) : "?") + format_dtype_suffix(operand, default_dtype);
    } else if constexpr (std::is_same_v<T, NumberId>) {
      return test_case.get_operand(value.id) ? format_tensor_values(test_case.get_operand(value.id)) : "?";
    } else {
      return fmt::format("{}", value);
    }
  };
  return std::visit(format_value, item);
}

}  // namespace

std::vector<std::string> format_call_signature(const OperatorTestCase& test_case, DType default_dtype) {
  const Schema* schema = find_schema(test_case.node().op_type);
  std::vector<std::string> arguments;
  for (const Argument& argument : get_arguments(test_case.node())) {
    std::string type = infer_argument_type(argument);
    if (schema != nullptr) {
      const auto parameter_it = std::ranges::find(schema->parameters, argument.name, &Parameter::name);
      if (parameter_it != schema->parameters.end()) type = parameter_it->type;
    }
    std::vector<std::string> items;
    for (const ArgumentValue& item : argument.items) {
      items.push_back(format_signature_item(test_case, item, default_dtype, argument.is_list));
      const auto* tensor = std::get_if<TensorId>(&item);
      if (tensor != nullptr && !argument.is_list) type += format_shape_suffix(test_case.get_operand(tensor->id));
    }
    arguments.push_back(
        fmt::format("{} {} = {}", type, argument.name, argument.is_list ? format_bracketed_list(items) : items.at(0)));
  }
  return arguments;
}

}  // namespace tensorblame::aten
