#pragma once

#include <functional>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "graph/graph.h"
#include "tensorblame/diagnostic.h"

// Static validation of the operand types and counts that a model file declares. The executor does not check types,
// because the analysis runs graphs with values that are substituted in wider types.
namespace tensorblame {

struct OperatorSchema {
  struct Parameter {
    std::string_view type_variable;
    bool is_required = true;
    bool is_variadic = false;
    bool binds_type_variable = true;  // if false, each operand may have a different type
  };

  std::vector<Parameter> inputs;
  std::vector<Parameter> outputs;
  // Type names by type variable. A variable with no entry allows every type.
  std::map<std::string_view, std::vector<std::string_view>> allowed_types;
  // If true, the file may follow a later revision of the schema, with more types and trailing operands.
  bool is_extensible = false;
};

// Parses "INPUTS; OUTPUTS; CONSTRAINTS", such as "T T? ~V*; T; T=float16|float32". Each parameter is a type variable
// with an optional suffix: '?' for zero or one operand, '*' for zero or more, '+' for one or more. The prefix '~'
// clears `binds_type_variable`. The type name "other" stands for all types that are not a DType. The result contains
// views of `signature`.
OperatorSchema parse_operator_schema(std::string_view signature);

struct SchemaProvider {
  // Returns nullopt if the operator has no schema. Called once for each pair of `domain` and `op_type`.
  std::function<std::optional<OperatorSchema>(const Node&)> find_schema;
  // Optional. Returns the type of the first output if attributes or defaults determine it. `value_types` is indexed by
  // ValueId, with nullopt for an unknown type.
  std::function<std::optional<DType>(const Node&, std::span<const std::optional<DType>> value_types)> infer_result_type;
};

struct InvalidNode {
  std::string name;
  std::string op_type;
  std::string scope;
  std::string source_line;
  Diagnostic violation;  // the first one: see graph/diagnostics.h
};

// Propagates types from the inputs and constants of `graph`, and returns the nodes that violate their schema, including
// those in subgraphs. A value of unknown type satisfies every constraint.
std::vector<InvalidNode> validate_operands(const Graph& graph, const SchemaProvider& provider);

}  // namespace tensorblame
