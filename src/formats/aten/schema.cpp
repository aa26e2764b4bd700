#include "formats/aten/schema.h"

#include <algorithm>

#include "formats/aten/operators.h"

namespace tensorblame::aten {
namespace {

// Converts a schema type to Python notation: "SymInt[2]?" to "Optional[List[int]]".
std::string to_python_type(std::string_view type) {
  if (type.ends_with('?')) return "Optional[" + to_python_type(type.substr(0, type.size() - 1)) + ']';
  if (type.ends_with(']')) return "List[" + to_python_type(type.substr(0, type.rfind('['))) + ']';
  if (type.starts_with("Tensor")) return "Tensor";
  if (type == "Scalar") return "number";
  if (type == "SymInt" || type == "ScalarType" || type == "Layout" || type == "MemoryFormat") return "int";
  return std::string(type);
}

// Splits `text` at top-level commas, up to the parenthesis that closes the parameter list.
std::vector<std::string_view> split_parameters(std::string_view text) {
  std::vector<std::string_view> parts;
  size_t start = 0;
  int depth = 0;
  for (size_t index = 0; depth >= 0; ++index) {
    const char character = text.at(index);
    if (character == '(' || character == '[') ++depth;
    if (character == ')' || character == ']') --depth;
    if (depth < 0 || (depth == 0 && character == ',')) {
      parts.push_back(text.substr(start, index - start));
      start = index + 2;
    }
  }
  return parts;
}

}  // namespace

std::pair<std::string, Schema> parse_schema(std::string_view declaration) {
  const size_t open_paren_index = declaration.find('(');
  std::string name(declaration.substr(0, open_paren_index));
  if (const size_t separator_index = name.find("::"); separator_index != std::string::npos) {
    if (name.find('.') == std::string::npos) name += ".default";
    name.replace(separator_index, 2, ".");
  }
  Schema schema;
  for (const std::string_view text : split_parameters(declaration.substr(open_paren_index + 1))) {
    if (text == "*") continue;
    const size_t equals_index = text.find('=');
    const std::string_view type_and_name = text.substr(0, equals_index);
    const size_t space_index = type_and_name.rfind(' ');
    if (schema.parameters.empty()) {
      schema.mutates_first_argument = type_and_name.starts_with("Tensor(a!)");
      schema.aliases_first_argument = type_and_name.starts_with("Tensor(a") && !schema.mutates_first_argument;
    }
    schema.parameters.push_back({.name = std::string(type_and_name.substr(space_index + 1)),
                                 .type = to_python_type(type_and_name.substr(0, space_index)),
                                 .default_value = equals_index == std::string_view::npos
                                                      ? std::nullopt
                                                      : std::optional<std::string>(text.substr(equals_index + 1))});
  }
  return {std::move(name), std::move(schema)};
}

const Schema* find_schema(std::string_view target) {
  const OperatorOverload* overload = find_target(target);
  return overload == nullptr ? nullptr : &overload->schema;
}

}  // namespace tensorblame::aten
