#pragma once

#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "graph/graph.h"
#include "graph/value.h"

// Converts between PyTorch operator calls and Nodes. A target has the form that PyTorch prints ("aten.add.Tensor",
// "_operator.mul") and is the node's `op_type`.
namespace tensorblame::aten {

// A complex tensor is represented as a float tensor with a trailing axis of its real and imaginary components.
struct TensorId {
  ValueId id = kNoValue;
  bool is_complex = false;
};

// A Python number that the graph computes, such as a dynamic size. It is represented as a rank-0 tensor.
struct NumberId {
  ValueId id = kNoValue;
};

// std::monostate is None. Types, layouts and memory formats are strings, as Python prints them: "torch.bfloat16",
// "torch.strided". Devices are also strings: "cpu".
using ArgumentValue = std::variant<std::monostate, bool, int64_t, double, std::string, TensorId, NumberId>;

inline bool is_complex_tensor(const ArgumentValue& item) {
  const auto* tensor = std::get_if<TensorId>(&item);
  return tensor != nullptr && tensor->is_complex;
}

struct Argument {
  std::string name;
  std::vector<ArgumentValue> items;  // exactly one, unless it is a list
  bool is_list = false;
};

// Returns a node without a name or outputs. `arguments` may omit defaults and pass a number for a tensor. Tensors and
// computed numbers become inputs, and other arguments become attributes. `op` is null if the call is unsupported.
Node make_node(std::string_view target, std::span<const Argument> arguments);

// Returns the arguments passed to `make_node`, in parameter order, with the value ids of Node::inputs. Throws
// Unsupported for a node with subgraphs.
std::vector<Argument> get_arguments(const Node& node);

// Returns whether the results of `node` are complex. Returns false if the node is unsupported.
bool has_complex_results(const Node& node);

// Returns one flag for each output of `node` on `inputs`, false where PyTorch returns None. Tuple and list results
// are flattened. Executes the operator and propagates its exceptions.
std::vector<bool> get_output_presence(const Node& node, std::span<const Value> inputs);

// Returns the type for a `name` such as "torch.bfloat16". Throws Unsupported if there is no such DType.
DType parse_torch_dtype(std::string_view name);

// Returns the type of each component for a `name` such as "torch.complex64", or nullopt if the type is not complex.
std::optional<DType> find_component_dtype(std::string_view name);

}  // namespace tensorblame::aten
