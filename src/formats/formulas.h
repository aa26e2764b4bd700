#pragma once

#include <initializer_list>

#include "executor/operator_context.h"
#include "kernels/elementwise.h"
#include "kernels/indexing.h"
#include "support/fail.h"

// Attribute and input readers, and the operator implementations that all formats share.
namespace tensorblame {

// Float attributes are float32, so their default values are also float32.
inline double read_float_attribute(OperatorContext& context, std::string_view name, float default_value) {
  return context.get_attribute<double>(name, default_value);
}
inline int64_t read_int_attribute(OperatorContext& context, std::string_view name, int64_t default_value) {
  return context.get_attribute<int64_t>(name, default_value);
}

template <class T>
using EnumOptions = std::initializer_list<std::pair<std::string_view, T>>;

// Throws UnsupportedEnumValue.
[[noreturn]] void reject_enum_value(std::string_view option_name, std::vector<std::string> known_names,
                                    std::string_view kind, std::string_view name);

// Maps `option_name` to its value in `options`. `kind` is the format's term for error messages, such as "attribute".
template <class T>
T parse_enum_value(std::string_view option_name, EnumOptions<T> options, std::string_view kind, std::string_view name) {
  for (const auto& [known_name, enum_value] : options) {
    if (known_name == option_name) return enum_value;
  }
  std::vector<std::string> known_names;
  for (const auto& option : options) known_names.emplace_back(option.first);
  reject_enum_value(option_name, std::move(known_names), kind, name);
}

// Maps the string attribute `name` to its value in `options`. The first option is the default.
template <class T>
T read_enum_attribute(OperatorContext& context, std::string_view name, EnumOptions<T> options) {
  return parse_enum_value(context.get_attribute<std::string>(name, std::string(options.begin()->first)), options,
                          "attribute", name);
}

inline double read_epsilon_attribute(OperatorContext& context) {
  return read_float_attribute(context, "epsilon", 1e-5F);
}
// Reads a window attribute with `count` per-axis values. Each value defaults to `minimum`, the smallest valid value.
Shape read_window_attribute(OperatorContext& context, std::string_view name, size_t count, int64_t minimum);
// Returns, for each direction of a recurrent layer, whether it runs in reverse.
std::vector<bool> read_direction_attribute(OperatorContext& context);

std::vector<Tensor> get_all_inputs(const OperatorContext& context);
// Returns input `index`. Throws if its type is not floating-point.
const Tensor& get_float_input(const OperatorContext& context, int index);

// Return the addresses at which the normalisation and attention kernels record their maximum intermediate magnitude.
inline double* track_max_square(OperatorContext& context) {
  return context.track_intermediate_maximum("squares", context.input(0).type());
}
inline double* track_max_logit(OperatorContext& context) {
  return context.track_intermediate_maximum("logits", context.input(0).type());
}

Tensor reciprocal(const Tensor& x);
Tensor reciprocal_sqrt(const Tensor& x);
Tensor power_of_two(const Tensor& x);
Tensor mish(const Tensor& x);
Tensor hard_swish(const Tensor& x);
// Computes Python's `lhs // rhs`. Flooring the rounded quotient would make 1 // 0.1 equal 10 instead of 9.
Tensor compute_floor_quotient(const Tensor& lhs, const Tensor& rhs);
// Clamps `x` and records the range, as the trait kClamps requires. `low` and `high` may each be empty.
Tensor clamp_and_record(OperatorContext& context, const Tensor& x, const Tensor& low, const Tensor& high);

template <UnaryOp function>
void run_unary(OperatorContext& context) {
  context.set_output(apply(function, context.input(0)));
}

template <BinaryOp function>
void run_binary(OperatorContext& context) {
  context.set_output(apply(function, context.input(0), context.input(1)));
}

template <BinaryOp function>
void run_swapped_binary(OperatorContext& context) {
  context.set_output(apply(function, context.input(1), context.input(0)));
}

// ONNX's MatMul. Decompositions use this instance too, so that a matmul common to two graphs is computed once.
extern const Operator kMatMulOperator;

// Sets the node's outputs from the `values` that a subgraph returned.
void set_outputs(OperatorContext& context, std::vector<Value> values);
void run_if(OperatorContext& context);
void run_identity(OperatorContext& context);
void run_relu(OperatorContext& context);
void run_where(OperatorContext& context);
void run_flatten(OperatorContext& context);
void run_tile(OperatorContext& context);
void run_range(OperatorContext& context);
// Splits input 0 along `axis` into one part per output.
void split_to_outputs(OperatorContext& context, int64_t axis, const Shape& sizes);
void run_gather_elements(OperatorContext& context);
void run_gather_nd(OperatorContext& context);
void run_local_response_norm(OperatorContext& context, std::string_view bias_name);

template <ScatterReduction (*read_update_mode)(OperatorContext&)>
void run_scatter_elements(OperatorContext& context) {
  const int64_t axis = read_int_attribute(context, "axis", 0);
  context.set_output(
      scatter_elements(context.input(0), context.input(1), context.input(2), axis, read_update_mode(context)));
}

template <ScatterReduction (*read_update_mode)(OperatorContext&)>
void run_scatter_nd(OperatorContext& context) {
  context.set_output(scatter_slices(context.input(0), context.input(1), context.input(2), read_update_mode(context)));
}

}  // namespace tensorblame
