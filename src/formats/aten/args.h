#pragma once

#include <initializer_list>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "executor/operator_context.h"
#include "formats/aten/node.h"
#include "formats/aten/operators.h"

namespace tensorblame::aten {

enum class Component : uint8_t { real, imaginary };

// Gives a kernel the arguments of one operator call, with PyTorch's parameter names and defaults. An argument that is
// passed but never read makes the node unsupported.
class Args {
 public:
  using Name = std::string_view;

  explicit Args(OperatorContext& context, bool request_all_outputs = false);
  // Runs the operator's kernel, or its complex variant if `is_complex_call`.
  std::vector<Tensor> compute_results(bool is_complex_call);
  // Runs the real kernel of a linear operator on one component of its operands.
  std::vector<Tensor> compute_component(Component component);

  OperatorContext& context() const { return context_; }
  bool is_output_used(int output_index) const { return request_all_outputs_ || context_.is_output_used(output_index); }
  // Returns the name of the parameter at `index`. Overloads use different names for a parameter, but the same index.
  Name get_parameter_name(size_t index) const { return target_.schema.parameters.at(index).name; }
  bool has_parameter(Name name) const;
  // Returns false if the argument is None or this overload has no parameter `name`.
  bool has_argument(Name name);
  void ignore_argument(Name name, std::string_view reason) { context_.ignore_attribute(name, reason); }

  // Converts a number to a rank-0 tensor of type bool, int64 or float64.
  Tensor get_tensor(Name name);
  Tensor get_tensor(size_t index) { return get_tensor(get_parameter_name(index)); }
  Tensor get_first_tensor() { return get_tensor(get_parameter_name(0)); }
  Tensor get_optional_tensor(Name name) { return has_argument(name) ? get_tensor(name) : Tensor(); }
  // Returns an empty tensor for each None element.
  std::vector<Tensor> get_tensors(Name name);
  // Returns `source` converted to `type`, and rounded or wrapped if the precision mode requires it.
  Tensor convert_tensor(const Tensor& source, DType type) const;
  Tensor get_tensor_as(Name name, DType type) { return convert_tensor(get_tensor(name), type); }
  // Returns one component of element `list_index` of the argument. A real operand's imaginary component is zero.
  Tensor get_component(Name name, Component component, size_t list_index = 0);
  bool is_complex(Name name) { return is_complex_tensor(get_item(name)); }
  bool is_number(Name name);

  // Each `default_value` is returned if `has_argument(name)` is false.
  int64_t get_int(Name name);
  int64_t get_int(Name name, int64_t default_value) { return has_argument(name) ? get_int(name) : default_value; }
  double get_float(Name name);
  double get_float(Name name, double default_value) { return has_argument(name) ? get_float(name) : default_value; }
  bool get_bool(Name name, bool default_value = false) { return get_int(name, default_value ? 1 : 0) != 0; }
  std::string get_string(Name name, std::string_view default_value = "");
  DType get_dtype(Name name, DType default_value);
  // Returns a one-element list for a scalar, and an empty list for None.
  Shape get_ints(Name name);
  // Returns one value for each of `count` axes, none below `minimum`. A scalar is broadcast to all axes.
  Shape get_ints(Name name, size_t count, int64_t minimum, int64_t default_value);

  // Implements torch.result_type. Each element of a list is an operand, and None is skipped. For a complex result,
  // returns the type of its components.
  DType get_promoted_type(std::initializer_list<Name> names);

 private:
  std::vector<ArgumentValue> get_items(Name name);
  ArgumentValue get_item(Name name);
  Tensor load_item(const ArgumentValue& item, Name name) const;
  Tensor load_component(const ArgumentValue& item, Name name, Component component) const;
  Tensor convert_item_to_tensor(const ArgumentValue& item, Name name) const;
  int64_t convert_item_to_int(const ArgumentValue& item, Name name) const;

  OperatorContext& context_;
  const OperatorOverload& target_;
  bool request_all_outputs_;
  std::optional<Component> component_;  // set during `compute_component`
};

}  // namespace tensorblame::aten
