#include "formats/aten/node.h"

#include <fmt/core.h>

#include <algorithm>
#include <limits>

#include "formats/aten/args.h"
#include "formats/aten/attributes.h"
#include "formats/aten/operators.h"
#include "support/fail.h"

namespace tensorblame::aten {
namespace {

constexpr size_t kMaxInputCount = std::numeric_limits<uint16_t>::max();

std::optional<DType> find_torch_dtype(std::string_view name) {
  constexpr std::string_view kPrefix = "torch.";
  return name.starts_with(kPrefix) ? find_dtype_by_name(name.substr(kPrefix.size())) : std::nullopt;
}

// Looks up literal arguments, for checks that need no execution.
class LiteralArguments {
 public:
  explicit LiteralArguments(std::span<const Argument> arguments) : arguments_(arguments) {}

  std::span<const ArgumentValue> get_items(std::string_view name) const {
    const auto it = std::ranges::find(arguments_, name, &Argument::name);
    return it == arguments_.end() ? std::span<const ArgumentValue>() : it->items;
  }
  std::optional<double> get_number(std::string_view name) const {
    return get_items(name).empty() ? std::nullopt : get_literal_number(get_items(name).front());
  }
  const std::string* get_string(std::string_view name) const {
    return get_items(name).empty() ? nullptr : std::get_if<std::string>(&get_items(name).front());
  }

  bool has_complex_dtype() const {
    const std::string* type = get_string("dtype");
    return type != nullptr && find_component_dtype(*type);
  }
  bool has_complex_tensor() const {
    return std::ranges::any_of(
        arguments_, [](const Argument& argument) { return std::ranges::any_of(argument.items, is_complex_tensor); });
  }
  bool is_complex_call() const { return has_complex_dtype() || has_complex_tensor(); }

 private:
  std::span<const Argument> arguments_;
};

bool has_active_dropout(const LiteralArguments& literals) {
  const bool has_dropout = literals.get_number("p").value_or(literals.get_number("dropout").value_or(0)) > 0;
  const bool is_training = !literals.get_items("train").empty() && literals.get_number("train") != 0;
  return literals.get_number("dropout_p") > 0 || (has_dropout && is_training);
}

bool is_elementwise_dropout(std::string_view name) {
  return name.starts_with("aten.dropout") || name == "aten.native_dropout.default";
}

// Returns the reason why the call is unsupported, or an empty string if it is supported.
std::string get_unsupported_reason(std::string_view name, const OperatorOverload* target,
                                   std::span<const Argument> arguments) {
  const LiteralArguments literals(arguments);
  if (has_active_dropout(literals) && !is_elementwise_dropout(name))
    return "its random dropout is not supported; export after model.eval()";
  if (target == nullptr) {
    return has_supported_decomposition(name) && !literals.is_complex_call()
               ? "this operator is not supported; run_decompositions() replaces it with ones that are"
               : "this operator is not supported";
  }
  if (literals.is_complex_call() && target->complex_definition == nullptr)
    return "complex operands of this operator are not supported";
  for (const Argument& argument : arguments) {
    if (std::ranges::count(target->schema.parameters, argument.name, &Parameter::name) == 0) {
      return fmt::format("the argument \"{}\" is not supported", argument.name);
    }
  }
  if (const std::string* type = literals.get_string("dtype");
      type != nullptr && !find_torch_dtype(*type) && !literals.has_complex_dtype()) {
    return fmt::format("the type {} is not supported", *type);
  }
  if (const std::string* layout = literals.get_string("layout"); layout != nullptr && *layout != "torch.strided") {
    return fmt::format("the layout {} is not supported", *layout);
  }
  return {};
}

bool is_result_complex(const OperatorOverload& target, const LiteralArguments& literals) {
  if (target.complex_definition == nullptr) return false;
  if (const std::optional<double> flag = literals.get_number("return_complex")) return *flag != 0;
  const ComplexResult complex_result = target.complex_definition->complex_result;
  if (complex_result != ComplexResult::like_operands) return complex_result == ComplexResult::always;
  return literals.get_string("dtype") != nullptr ? literals.has_complex_dtype() : literals.has_complex_tensor();
}

uint32_t compute_traits(const OperatorOverload& target, const LiteralArguments& literals) {
  if (has_active_dropout(literals)) return kRandom;
  uint32_t traits = target.op.traits;
  const std::string* type = literals.get_string("dtype");
  if ((traits & kAlias) != 0 && type != nullptr && !literals.has_complex_dtype() && !is_float(parse_torch_dtype(*type)))
    traits |= kDiscontinuous;
  if (literals.is_complex_call()) {
    traits &= ~uint32_t{kCommutative};
    // A conversion between real and complex adds or removes elements.
    const bool is_complex_result = is_result_complex(target, literals);
    if (target.complex_definition->complex_result == ComplexResult::like_operands &&
        std::ranges::any_of(literals.get_items("self"), is_complex_tensor) != is_complex_result)
      traits &= ~uint32_t{kAlias};
  }
  if (literals.get_string("rounding_mode") != nullptr) traits |= kDiscontinuous;
  if (literals.get_number("sorted") == 0) traits |= kUnorderedOutput;
  if (literals.get_number("alpha").value_or(1) != 1) traits &= ~uint32_t{kCommutative};
  if (literals.get_items("indices").size() > 1) traits &= ~uint32_t{kGather};
  return traits;
}

}  // namespace

Node make_node(std::string_view target, std::span<const Argument> arguments) {
  const OperatorOverload* overload = find_target(target);
  std::vector<Argument> sorted_arguments(arguments.begin(), arguments.end());
  if (overload != nullptr) {
    const std::vector<Parameter>& parameters = overload->schema.parameters;
    std::ranges::stable_sort(sorted_arguments, {}, [&](const Argument& argument) {
      return std::ranges::find(parameters, argument.name, &Parameter::name) - parameters.begin();
    });
  }
  Node node{.op_type = std::string(target), .unsupported_reason = get_unsupported_reason(target, overload, arguments)};
  node.is_operator_missing = overload == nullptr;
  node.attributes.push_back({std::string(kTargetAttribute), node.op_type});
  // The analysis expects the activation first and the bias last, as in the other formats.
  const bool is_bias_first = overload != nullptr && (overload->op.traits & kContraction) != 0 &&
                             sorted_arguments.size() > 2 && overload->schema.parameters.back().name == "alpha";
  for (size_t index = 0; index < sorted_arguments.size(); ++index) {
    for (ArgumentValue& item : sorted_arguments[(index + (is_bias_first ? 1 : 0)) % sorted_arguments.size()].items) {
      ValueId* id = find_value_id(item);
      if (id != nullptr) node.inputs.push_back(std::exchange(*id, static_cast<ValueId>(node.inputs.size())));
    }
  }
  if (node.inputs.size() > kMaxInputCount) fail("{} has more than the limit of {} inputs", target, kMaxInputCount);
  for (const Argument& argument : sorted_arguments) node.attributes.push_back(to_attribute(argument));
  if (overload != nullptr && node.unsupported_reason.empty()) {
    node.op = LiteralArguments(arguments).is_complex_call() ? &overload->complex_op : &overload->op;
    node.traits = compute_traits(*overload, LiteralArguments(arguments));
    // Without a tensor input, the traits that describe data flow do not apply.
    if (node.inputs.empty()) node.traits &= kDiscontinuous | kRandom;
  }
  return node;
}

std::vector<Argument> get_arguments(const Node& node) {
  if (std::ranges::count(node.attributes, kTargetAttribute, &Attribute::name) == 0) {
    fail<Unsupported>("{} \"{}\" is not a call of one PyTorch operator", node.op_type, node.name);
  }
  std::vector<Argument> arguments;
  for (const Attribute& attribute : node.attributes) {
    if (attribute.name == kTargetAttribute) continue;
    for (ArgumentValue& item : arguments.emplace_back(to_argument(attribute)).items) {
      ValueId* id = find_value_id(item);
      if (id == nullptr) continue;
      if (*id >= std::ssize(node.inputs)) fail("{} \"{}\" has no input {}", node.op_type, node.name, *id);
      *id = node.inputs[*id];
    }
  }
  return arguments;
}

bool has_complex_results(const Node& node) {
  const OperatorOverload* overload = find_target(node.op_type);
  return node.op != nullptr && overload != nullptr &&
         is_result_complex(*overload, LiteralArguments(get_arguments(node)));
}

std::vector<bool> get_output_presence(const Node& node, std::span<const Value> inputs) {
  if (node.op == nullptr) throw Unsupported(node.unsupported_reason);
  const PrecisionConfig precision;
  NodeLog log;
  OperatorContext context(node, inputs, precision, log);
  std::vector<bool> is_present;
  for (const Tensor& result : Args(context, true).compute_results(false))
    is_present.push_back(static_cast<bool>(result));
  return is_present;
}

DType parse_torch_dtype(std::string_view name) {
  const std::optional<DType> type = find_torch_dtype(name);
  if (!type) fail<Unsupported>("the type {} is not supported", name);
  return *type;
}

std::optional<DType> find_component_dtype(std::string_view name) {
  if (name == "torch.complex32") return DType::f16;
  if (name == "torch.complex64") return DType::f32;
  return name == "torch.complex128" ? std::optional(DType::f64) : std::nullopt;
}

}  // namespace tensorblame::aten
