#include "formats/signature.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "graph/dependence.h"
#include "kernels/convert.h"

namespace tensorblame {
namespace {

using StringList = std::vector<std::string>;

template <class Float>
std::string to_python_literal(Float number) {
  const std::string text = fmt::format("{}", number);
  return text.find_first_of(".en") == std::string::npos ? text + ".0" : text;
}

// Returns whether `constant` configures the operator: true for sizes, axes, scalars and multiples of 1/8; false for
// small weights and quantisation scales.
bool is_configuration_constant(const Node& node, const Tensor& constant) {
  constexpr int64_t kMaxListLength = 32;
  if (!constant) return false;
  const bool is_size_type =
      constant.type() == DType::i64 || (constant.type() == DType::i32 && !node.has_trait(kDequantises | kContraction));
  if (is_size_type && constant.rank() == 1 && constant.count() <= kMaxListLength) return true;
  if (constant.count() > kMaxLiteralElementCount) return false;
  if (constant.type() == DType::i64 || constant.type() == DType::boolean) return true;
  if (node.has_trait(kQuantises | kDequantises | kContraction)) return false;
  const auto is_multiple_of_eighth = [](double value) { return std::trunc(8 * value) == 8 * value; };
  return constant.count() == 1 || std::ranges::all_of(to_floats(constant), is_multiple_of_eighth);
}

std::string describe_attribute(const Node& node, const Attribute& attribute) {
  const auto format_value = [&]<class T>(const T& value) -> std::pair<std::string, std::string> {
    if constexpr (std::is_same_v<T, int64_t>) {
      if (attribute.name == "result_type") return {"str", std::string(get_dtype_name(static_cast<DType>(value)))};
      return {"int", std::to_string(value)};
    } else if constexpr (std::is_same_v<T, double>) {
      return {"float", to_python_literal(static_cast<float>(value))};
    } else if constexpr (std::is_same_v<T, std::string>) {
      return {"str", value};
    } else if constexpr (std::is_same_v<T, Tensor>) {
      return {"Tensor" + format_shape_suffix(value),
              fmt::format("{} {}", value.count() <= kMaxLiteralElementCount ? format_tensor_values(value) : "?",
                          get_dtype_name(value.type()))};
    } else if constexpr (std::is_same_v<T, std::shared_ptr<const Graph>>) {
      return {"Graph", fmt::format("that of {}", node.name)};  // gives distinct subgraphs distinct signatures
    } else if constexpr (std::is_same_v<T, std::vector<double>>) {
      return {"List[float]", format_tensor_values(Tensor::from_floats(value, {std::ssize(value)}))};
    } else {
      return {std::is_same_v<T, StringList> ? "List[str]" : "List[int]", fmt::format("[{}]", fmt::join(value, ", "))};
    }
  };
  const auto [type, value] = std::visit(format_value, attribute.value);
  return fmt::format("{} {} = {}", type, attribute.name, value);
}

}  // namespace

std::string format_bracketed_list(const StringList& items) { return fmt::format("[{}]", fmt::join(items, ", ")); }

std::string format_python_float(double number) { return to_python_literal(number); }

std::string format_shape_suffix(const Tensor& tensor) {
  return tensor ? fmt::format("<{}>", to_string(tensor.shape())) : "";
}

std::string format_dtype_suffix(const Tensor& tensor, DType default_dtype) {
  return !tensor || tensor.type() == default_dtype ? "" : fmt::format(" {}", get_dtype_name(tensor.type()));
}

std::string format_tensor_values(const Tensor& tensor) {
  StringList items;
  if (is_float(tensor.type())) {
    for (const double value : to_floats(tensor)) items.push_back(to_python_literal(static_cast<float>(value)));
  } else {
    for (const int64_t value : to_ints(tensor)) items.push_back(std::to_string(value));
  }
  return tensor.rank() == 0 ? items.front() : format_bracketed_list(items);
}

StringList format_generic_signature(const OperatorTestCase& test_case, DType default_dtype, StringList input_names) {
  const Node& node = test_case.node();
  while (input_names.size() < node.inputs.size()) input_names.push_back(fmt::format("input{}", input_names.size()));
  StringList arguments;
  for (size_t input_index = 0; input_index < node.inputs.size(); ++input_index) {
    if (node.inputs[input_index] == kNoValue) continue;
    const Tensor& operand = test_case.get_operand(node.inputs[input_index]);
    const bool should_print_values =
        is_configuration_constant(node, test_case.graph.values[node.inputs[input_index]].constant);
    if (should_print_values && operand.type() == DType::i64 && operand.rank() <= 1) {
      arguments.push_back(fmt::format("{} {} = {}", operand.rank() == 0 ? "int" : "List[int]", input_names[input_index],
                                      format_tensor_values(operand)));
    } else {
      arguments.push_back(fmt::format("Tensor{} {} = {}{}", format_shape_suffix(operand), input_names[input_index],
                                      should_print_values ? format_tensor_values(operand) : "?",
                                      format_dtype_suffix(operand, default_dtype)));
    }
  }
  for (const Attribute& attribute : node.attributes) arguments.push_back(describe_attribute(node, attribute));
  if (node.outputs.size() > 1) arguments.push_back(fmt::format("int outputs = {}", node.outputs.size()));
  return arguments;
}

}  // namespace tensorblame
