#pragma once

#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "graph/operator.h"
#include "tensor/tensor.h"

namespace tensorblame {

using ValueId = int32_t;
using NodeId = int32_t;
inline constexpr ValueId kNoValue = -1;  // an omitted optional input or output
inline constexpr NodeId kNoNode = -1;

struct Graph;
struct InputConstraints;
class ModelFormat;

struct Attribute {
  std::string name;
  std::variant<int64_t, double, std::string, std::vector<int64_t>, std::vector<double>, std::vector<std::string>,
               Tensor, std::shared_ptr<const Graph>>
      value;
};

struct Node {
  std::string name;         // unique in its graph; an unnamed node takes the name of its first output
  std::string op_type;      // as spelled in the source file
  std::string scope;        // the module path, if the file has one; used for display, never for matching
  std::string source_line;  // in the Python source, such as "modeling_bert.py:213"; also for display only
  const Operator* op = nullptr;
  std::string unsupported_reason;    // the reason why `op` is null
  bool is_operator_missing = false;  // `op` is null because `op_type` has no implementation
  uint32_t traits = 0;               // the operator's traits, plus those derived from the attributes
  std::vector<Attribute> attributes;
  // The last `capture_count` inputs are outer-scope values that the node's subgraphs use. Each subgraph takes all of
  // them, in this order, as its trailing inputs.
  std::vector<ValueId> inputs;
  int capture_count = 0;
  std::vector<ValueId> outputs;
  // Used only for serialisation: the namespace of `op_type`, and the original bytes of each attribute that `attributes`
  // cannot represent.
  std::string domain;
  std::map<std::string, std::string> verbatim_attributes;
  // For kRandom: nodes with the same stream transform the same standard draw. Without one, the node is unsupported.
  std::optional<uint64_t> random_stream;

  bool has_trait(uint32_t trait_mask) const { return (traits & trait_mask) != 0; }
  bool is_packed_input(size_t index) const {
    return has_trait(kPackedWeight) && op != nullptr && index < 32 && (op->packed_inputs >> index & 1) != 0;
  }
};

struct Dimension {
  int64_t size = -1;  // -1 for a dynamic dimension
  std::string symbol;
};

struct ValueInfo {
  std::string name;
  // The type and shape that the file declares. They are used as authoritative only for graph inputs.
  std::optional<DType> type;
  std::optional<std::vector<Dimension>> shape;
  Tensor constant;  // weights and literals are values, not nodes
  NodeId producer = kNoNode;
  std::vector<NodeId> consumers;  // without duplicates
  bool is_optional = false;       // declared as a tensor that may be absent
  // Set for an input whose file declares more than a type and shape: see graph/input_constraints.h.
  std::shared_ptr<const InputConstraints> constraints;
};

// A format-neutral graph of source operators.
struct Graph {
  // The format that defines the operators: see formats/model_format.h. The analysis only compares this pointer for
  // identity. The pointer may be null in a subgraph attribute.
  const ModelFormat* model_format = nullptr;
  std::string source;                     // the file path, for messages
  std::map<std::string, int64_t> opsets;  // by domain, for a format with opsets
  std::string format;                     // "ONNX, opset 17, written by pytorch 2.9"
  std::vector<std::string> weight_files;  // the external weight files of `source`
  std::vector<ValueInfo> values;
  std::vector<Node> nodes;      // in topological order after `link_nodes`
  std::vector<ValueId> inputs;  // the inputs that the caller must supply
  std::vector<ValueId> outputs;
  bool has_ordered_outputs = true;  // false if callers can select an output only by its name
  // Whether the format requires each result to have its declared shape. The executor then verifies this.
  bool has_binding_shapes = false;

  // Returns a graph with the same format, source and weight files, and no values or nodes.
  Graph copy_metadata() const;
  ValueId add_value(ValueInfo value);
  // Sorts the nodes topologically, preserving their order where it is valid, and sets producers and consumers. Throws
  // for a cycle, and for a value with no source or more than one.
  void link_nodes();
  // Returns the value called `name`, or the first output of the node called `name`, or kNoValue.
  ValueId find_value(std::string_view name) const;
};

// Returns a label for messages, such as `encoder.onnx: MatMul "proj"`.
std::string format_node_label(const Graph& graph, const Node& node);

}  // namespace tensorblame
