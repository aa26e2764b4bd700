#pragma once

#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "formats/aten/schema.h"
#include "graph/operator.h"
#include "tensor/tensor.h"

namespace tensorblame::aten {

class Args;

// The outputs of a kernel. An empty tensor represents None or an unused output.
struct Results {
  // NOLINTBEGIN(google-explicit-constructor): kernels return tensors
  Results(Tensor tensor) : tensors{std::move(tensor)} {}
  Results(std::vector<Tensor> tensor_list) : tensors(std::move(tensor_list)) {}
  Results(std::initializer_list<Tensor> tensor_list) : tensors(tensor_list) {}
  // NOLINTEND(google-explicit-constructor)

  std::vector<Tensor> tensors;
};

using KernelFunction = Results (*)(Args&);

// When the results of a kernel that accepts complex tensors are complex. A "return_complex" argument overrides this.
enum class ComplexResult : uint8_t {
  unsupported,  // the kernel accepts only real tensors
  never,
  always,
  like_operands,  // if the "dtype" argument is complex or, without that argument, if any operand is
};

// `names` is a space-separated list without the "aten." prefix. A name covers all of its overloads in schemas.inc and
// their in-place variants, except those that have their own entry, such as "max.dim".
struct OperatorDefinition {
  std::string_view names;
  KernelFunction kernel = nullptr;
  uint32_t traits = 0;
  ComplexResult complex_result = ComplexResult::unsupported;
};

// A supported overload of an operator.
struct OperatorOverload {
  std::string name;  // "aten.add.Tensor"
  Schema schema;
  KernelFunction kernel = nullptr;
  Operator op;
  // For a call with a complex operand or dtype. The definition is null if such a call is unsupported.
  const OperatorDefinition* complex_definition = nullptr;
  Operator complex_op;
};

// Returns the overload `name`, or null if it is unsupported.
const OperatorOverload* find_target(std::string_view name);
// Returns all supported overloads, sorted by name.
std::vector<const OperatorOverload*> list_targets();

// Returns whether run_decompositions() replaces the unsupported overload `name` with supported operators.
bool has_supported_decomposition(std::string_view name);

// Returns the operators with subgraphs, which only the model reader creates.
std::span<const Operator> get_control_operators();

// Parses one line of schemas.inc.
std::pair<std::string, Schema> parse_schema(std::string_view declaration);

}  // namespace tensorblame::aten
