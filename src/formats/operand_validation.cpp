#include "formats/operand_validation.h"

#include <absl/strings/str_split.h>

#include <algorithm>
#include <utility>

#include "graph/diagnostics.h"

namespace tensorblame {
namespace {

using Parameter = OperatorSchema::Parameter;
using ValueTypes = std::vector<std::optional<DType>>;  // indexed by ValueId

std::vector<std::string_view> split_tokens(std::string_view text, char delimiter) {
  std::vector<std::string_view> tokens;
  for (const absl::string_view token :
       absl::StrSplit(absl::string_view(text.data(), text.size()), delimiter, absl::SkipEmpty()))
    tokens.emplace_back(token.data(), token.size());
  return tokens;
}

std::vector<Parameter> parse_parameters(std::string_view text) {
  std::vector<Parameter> parameters;
  for (const std::string_view token : split_tokens(text, ' ')) {
    const size_t start = token.starts_with('~') ? 1 : 0;
    parameters.push_back({.type_variable = token.substr(start, token.find_first_of("?*+") - start),
                          .is_required = !token.ends_with('?') && !token.ends_with('*'),
                          .is_variadic = token.ends_with('*') || token.ends_with('+'),
                          .binds_type_variable = start == 0});
  }
  return parameters;
}

// Returns null if `index` exceeds the maximum operand count.
const Parameter* find_parameter(const std::vector<Parameter>& parameters, size_t index) {
  if (index < parameters.size()) return &parameters[index];
  return !parameters.empty() && parameters.back().is_variadic ? &parameters.back() : nullptr;
}

// Validates one node, and writes the types of its outputs to `value_types`.
class NodeValidator {
 public:
  NodeValidator(const Graph& graph, const Node& node, const OperatorSchema& schema, ValueTypes& value_types)
      : graph_(graph), node_(node), schema_(schema), value_types_(value_types) {}

  // `result_type` is the type of the first output, if attributes or defaults determine it.
  std::optional<Diagnostic> find_violation(std::optional<DType> result_type) {
    const std::span<const ValueId> inputs = std::span(node_.inputs).first(node_.inputs.size() - node_.capture_count);
    if (auto violation = validate_count("input", inputs, schema_.inputs)) return violation;
    if (auto violation = validate_count("output", node_.outputs, schema_.outputs)) return violation;
    for (size_t index = 0; index < inputs.size(); ++index) {
      const Parameter* parameter = find_parameter(schema_.inputs, index);
      if (parameter == nullptr || inputs[index] == kNoValue) continue;
      if (auto violation = bind_operand(inputs[index], *parameter)) return violation;
    }
    for (size_t index = 0; index < node_.outputs.size(); ++index) {
      const Parameter* parameter = find_parameter(schema_.outputs, index);
      const ValueId id = node_.outputs[index];
      if (parameter == nullptr || id == kNoValue) continue;
      const std::optional<DType> declared_type = value_types_[id];
      const std::optional<DType> type = index == 0 && result_type ? result_type : infer_type(*parameter);
      if (type && declared_type && type != declared_type) {
        return diagnostics::kDeclaredTypeMismatch(graph_.values[id].name, get_dtype_name(*type),
                                                  get_dtype_name(*declared_type));
      }
      if (type) value_types_[id] = type;
      if (auto violation = bind_operand(id, *parameter)) return violation;
    }
    return std::nullopt;
  }

 private:
  std::optional<Diagnostic> validate_count(std::string_view direction, std::span<const ValueId> operands,
                                           const std::vector<Parameter>& parameters) const {
    for (size_t index = 0; index < parameters.size(); ++index) {
      const bool is_missing =
          index >= operands.size() || (operands[index] == kNoValue && !parameters[index].is_variadic);
      if (is_missing && parameters[index].is_required)
        return diagnostics::kRequiredOperandMissing(direction, static_cast<int64_t>(index));
    }
    if (schema_.is_extensible || operands.empty() || find_parameter(parameters, operands.size() - 1) != nullptr)
      return std::nullopt;
    return diagnostics::kExcessOperands(direction, std::ssize(operands), std::ssize(parameters));
  }

  std::optional<DType> infer_type(const Parameter& parameter) const {
    if (const auto binding = bindings_.find(parameter.type_variable);
        binding != bindings_.end() && parameter.binds_type_variable)
      return value_types_[binding->second];
    const auto allowed_types = schema_.allowed_types.find(parameter.type_variable);
    if (allowed_types == schema_.allowed_types.end() || allowed_types->second.size() != 1) return std::nullopt;
    return find_dtype_by_name(allowed_types->second.front());
  }

  std::optional<Diagnostic> bind_operand(ValueId id, const Parameter& parameter) {
    if (!value_types_[id]) return std::nullopt;
    const std::string& name = graph_.values[id].name;
    const std::string_view type_name = get_dtype_name(*value_types_[id]);
    if (parameter.binds_type_variable) {
      const ValueId bound_id = bindings_.try_emplace(parameter.type_variable, id).first->second;
      if (value_types_[bound_id] != value_types_[id]) {
        return diagnostics::kOperandTypeMismatch(graph_.values[bound_id].name, get_dtype_name(*value_types_[bound_id]),
                                                 name, type_name);
      }
    }
    const auto allowed_types = schema_.allowed_types.find(parameter.type_variable);
    if (schema_.is_extensible || allowed_types == schema_.allowed_types.end() ||
        std::ranges::count(allowed_types->second, type_name) > 0)
      return std::nullopt;
    diagnostics::Texts type_names(allowed_types->second.begin(), allowed_types->second.end());
    std::ranges::replace(type_names, std::string("other"), std::string("non-numeric types"));
    return diagnostics::kOperandTypeNotAllowed(name, type_name, type_names);
  }

  const Graph& graph_;
  const Node& node_;
  const OperatorSchema& schema_;
  ValueTypes& value_types_;
  std::map<std::string_view, ValueId> bindings_;  // the first operand of known type, by type variable
};

class GraphValidator {
 public:
  explicit GraphValidator(const SchemaProvider& provider) : provider_(provider) {}

  // `capture_types` are the types of the trailing inputs of a subgraph.
  void validate_graph(const Graph& graph, const ValueTypes& capture_types) {
    ValueTypes value_types;
    value_types.reserve(graph.values.size());
    for (const ValueInfo& value : graph.values) value_types.push_back(value.is_optional ? std::nullopt : value.type);
    for (size_t index = 0; index < capture_types.size(); ++index)
      value_types[graph.inputs[graph.inputs.size() - capture_types.size() + index]] = capture_types[index];
    for (const Node& node : graph.nodes) {
      validate_node(graph, node, value_types);
      validate_subgraphs(node, value_types);
    }
  }

  std::vector<InvalidNode> take_invalid_nodes() { return std::move(invalid_nodes_); }

 private:
  void validate_node(const Graph& graph, const Node& node, ValueTypes& value_types) {
    const auto [entry, is_new] = schemas_.try_emplace({node.domain, node.op_type});
    if (is_new) entry->second = provider_.find_schema(node);
    if (!entry->second) return;
    const std::optional<DType> result_type =
        provider_.infer_result_type ? provider_.infer_result_type(node, value_types) : std::nullopt;
    std::optional<Diagnostic> violation =
        NodeValidator(graph, node, *entry->second, value_types).find_violation(result_type);
    if (!violation) return;
    invalid_nodes_.push_back({node.name, node.op_type, node.scope, node.source_line, *std::move(violation)});
    // The output types are ambiguous, so they must not invalidate the consumers.
    for (const ValueId id : node.outputs) {
      if (id != kNoValue) value_types[id].reset();
    }
  }

  void validate_subgraphs(const Node& node, const ValueTypes& value_types) {
    ValueTypes capture_types;
    for (const ValueId id : std::span(node.inputs).last(node.capture_count)) capture_types.push_back(value_types[id]);
    for (const Attribute& attribute : node.attributes) {
      if (const auto* subgraph = std::get_if<std::shared_ptr<const Graph>>(&attribute.value))
        validate_graph(**subgraph, capture_types);
    }
  }

  const SchemaProvider& provider_;
  std::map<std::pair<std::string_view, std::string_view>, std::optional<OperatorSchema>> schemas_;
  std::vector<InvalidNode> invalid_nodes_;
};

}  // namespace

OperatorSchema parse_operator_schema(std::string_view signature) {
  const size_t inputs_end = signature.find(';');
  const size_t outputs_end = signature.rfind(';');
  OperatorSchema schema{.inputs = parse_parameters(signature.substr(0, inputs_end)),
                        .outputs = parse_parameters(signature.substr(inputs_end + 1, outputs_end - inputs_end - 1))};
  for (const std::string_view constraint : split_tokens(signature.substr(outputs_end + 1), ' ')) {
    const size_t separator = constraint.find('=');
    schema.allowed_types[constraint.substr(0, separator)] = split_tokens(constraint.substr(separator + 1), '|');
  }
  return schema;
}

std::vector<InvalidNode> validate_operands(const Graph& graph, const SchemaProvider& provider) {
  GraphValidator validator(provider);
  validator.validate_graph(graph, {});
  return validator.take_invalid_nodes();
}

}  // namespace tensorblame
