#pragma once

#include <array>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "formats/aten/node.h"
#include "graph/input_constraints.h"

// The contents of an archive's JSON files, as plain structs.
namespace tensorblame::aten {

// For a complex tensor, describes its representation as floats, with the trailing axis of components.
struct TensorMeta {
  std::optional<DType> type;  // nullopt for an unsupported type
  std::vector<Dimension> dimensions;
  std::string device;
  // Values from the example run. A data-dependent value is -1.
  Shape sizes;
  Shape strides;
  int64_t offset = 0;
  bool is_complex = false;
};

// A literal or, if `name` is set, a TensorId or NumberId whose id is not yet resolved.
struct Operand {
  ArgumentValue item;
  std::string name;
  std::optional<std::array<double, 2>> complex_literal;  // the real and imaginary components
};

struct FxGraph;

struct FxArgument {
  std::string name;
  std::vector<Operand> operands;
  bool is_list = false;
  std::shared_ptr<const FxGraph> graph;
  std::string unknown_kind;  // "as_operator"
};

struct FxNode {
  std::string name;
  std::string target;  // "aten.add.Tensor", "higher_order.cond"
  std::vector<FxArgument> inputs;
  std::vector<Operand> outputs;  // flattened
  std::string scope;
  std::string line;
};

struct FxGraph {
  std::vector<Operand> inputs;
  std::vector<Operand> outputs;
  std::vector<FxNode> nodes;
  std::unordered_map<std::string, TensorMeta> value_metas;  // includes symbolic numbers
};

// The role of one input or output of the top-level graph.
struct SignatureSpec {
  std::string kind;  // "user_input", "parameter", "buffer_mutation"
  std::string path;  // a weight's path in the model, or an output's pytree path if that contains a dict key
};

struct Program {
  FxGraph fx_graph;
  std::vector<SignatureSpec> inputs;
  std::vector<SignatureSpec> outputs;
  std::map<std::string, InputConstraints::Bounds> symbol_ranges;  // by symbol, without spaces
  std::string version;
};

struct StoredWeight {
  std::string entry;
  bool is_pickled = false;
  TensorMeta meta;
};

Program parse_program(std::string_view json);
// Returns the weights, keyed by their path in the model.
std::map<std::string, StoredWeight> parse_weights(std::string_view json);

}  // namespace tensorblame::aten
