#include "analysis/root_cause/enum_values.h"

#include "executor/enum_value_error.h"

namespace tensorblame {

std::vector<std::string> find_enum_values(Node node, const std::string& attribute, std::span<const Value> inputs,
                                          const PrecisionConfig& precision) {
  std::erase_if(node.attributes, [&](const Attribute& other) { return other.name == attribute; });
  node.attributes.push_back({attribute, std::string("?")});
  try {
    NodeLog log;
    OperatorContext context(node, inputs, precision, log);
    node.op->run(context);
  } catch (const UnsupportedEnumValue& error) {
    return error.supported_values();
  } catch (const Error&) {
    return {};  // the attribute is free text, such as an equation
  }
  return {};
}

}  // namespace tensorblame
