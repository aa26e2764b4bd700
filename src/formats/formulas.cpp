#include "formats/formulas.h"

#include <cmath>

#include "executor/enum_value_error.h"
#include "kernels/activation.h"
#include "kernels/convert.h"
#include "kernels/matmul.h"
#include "kernels/norms.h"
#include "kernels/shape_inference.h"
#include "kernels/tensor_manipulation.h"

namespace tensorblame {
namespace {

void run_matmul(OperatorContext& context) {
  context.set_output(matmul(context.input(0), context.input(1), context.select_accumulator(context.input(0).type())));
}

}  // namespace

constinit const Operator kMatMulOperator = {"MatMul", run_matmul, kContraction};

void reject_enum_value(std::string_view option_name, std::vector<std::string> known_names, std::string_view kind,
                       std::string_view name) {
  throw UnsupportedEnumValue(fmt::format("the value \"{}\" of the {} \"{}\" is not supported", option_name, kind, name),
                             std::move(known_names));
}

Shape read_window_attribute(OperatorContext& context, std::string_view name, size_t count, int64_t minimum) {
  auto values = context.get_attribute<Shape>(name, Shape(count, minimum));
  if (values.empty()) values.assign(count, minimum);
  validate_window_attribute(name, values, count, minimum);
  return values;
}

std::vector<bool> read_direction_attribute(OperatorContext& context) {
  return read_enum_attribute<std::vector<bool>>(
      context, "direction", {{"forward", {false}}, {"reverse", {true}}, {"bidirectional", {false, true}}});
}

std::vector<Tensor> get_all_inputs(const OperatorContext& context) {
  std::vector<Tensor> inputs{context.input(0)};
  for (int index = 1; index < context.input_count(); ++index) inputs.push_back(context.input(index));
  return inputs;
}

const Tensor& get_float_input(const OperatorContext& context, int index) {
  const Tensor& x = context.input(index);
  if (!is_float(x.type())) fail("input {} must be of a float type, but is {}", index, get_dtype_name(x.type()));
  return x;
}

Tensor reciprocal(const Tensor& x) { return Tensor::scalar(1, x.type()) / x; }

Tensor reciprocal_sqrt(const Tensor& x) { return reciprocal(apply(UnaryOp::sqrt, x)); }

Tensor power_of_two(const Tensor& x) { return apply(BinaryOp::power, Tensor::scalar(2, x.type()), x); }

Tensor mish(const Tensor& x) { return x * apply(UnaryOp::tanh, apply(UnaryOp::softplus, x)); }

Tensor hard_swish(const Tensor& x) { return x * hard_sigmoid(x, 1.0 / 6, 0.5); }

Tensor compute_floor_quotient(const Tensor& lhs, const Tensor& rhs) {
  if (!is_float(lhs.type()) && !is_float(rhs.type())) return (lhs - apply(BinaryOp::floor_modulo, lhs, rhs)) / rhs;
  const Tensor zero = Tensor::scalar(0);
  const Tensor remainder = apply(BinaryOp::truncate_modulo, lhs, rhs);
  const Tensor truncated_quotient = apply(UnaryOp::round_even, (lhs - remainder) / rhs);
  const Tensor floored_quotient = where(apply(BinaryOp::less, remainder * apply(UnaryOp::sign, rhs), zero),
                                        truncated_quotient - 1, truncated_quotient);
  // A zero result takes the sign of the quotient.
  return where(apply(BinaryOp::equal, rhs, zero), lhs / rhs,
               where(apply(BinaryOp::equal, floored_quotient, zero), lhs / rhs * 0, floored_quotient));
}

Tensor clamp_and_record(OperatorContext& context, const Tensor& x, const Tensor& low, const Tensor& high) {
  context.record_clamp({low ? to_float(low) : -HUGE_VAL, high ? to_float(high) : HUGE_VAL});
  return clip(x, low, high);
}

void run_relu(OperatorContext& context) {
  context.set_output(clamp_and_record(context, context.input(0), Tensor::scalar(0, context.input(0).type()), {}));
}

void run_where(OperatorContext& context) {
  context.set_output(where(context.input(0), context.input(1), context.input(2)));
}

void set_outputs(OperatorContext& context, std::vector<Value> values) {
  if (context.output_count() > std::ssize(values)) {
    fail("has {} outputs, but its subgraph returns {}", context.output_count(), values.size());
  }
  for (int index = 0; index < context.output_count(); ++index) context.set_output(index, std::move(values[index]));
}

void run_if(OperatorContext& context) {
  const auto then_branch = context.get_attribute<std::shared_ptr<const Graph>>("then_branch");
  const auto else_branch = context.get_attribute<std::shared_ptr<const Graph>>("else_branch");
  set_outputs(context, context.run_subgraph(to_float(context.input(0)) != 0 ? *then_branch : *else_branch, {}));
}

void run_identity(OperatorContext& context) { context.set_output(context.input_value(0)); }

void run_flatten(OperatorContext& context) {
  const Tensor& x = context.input(0);
  const int64_t axis = read_int_attribute(context, "axis", 1);
  context.set_output(flatten(x, axis == x.rank() ? x.rank() : normalise_axis(axis, x.rank())));
}

void run_tile(OperatorContext& context) { context.set_output(tile(context.input(0), to_ints(context.input(1)))); }

void run_range(OperatorContext& context) {
  context.set_output(arange(context.input(0), context.input(1), context.input(2)));
}

void split_to_outputs(OperatorContext& context, int64_t axis, const Shape& sizes) {
  if (std::ssize(sizes) != context.output_count())
    fail("the number of parts, {}, does not equal the number of outputs, {}", sizes.size(), context.output_count());
  int index = 0;
  for (const Tensor& part : split(context.input(0), axis, sizes)) context.set_output(index++, part);
}

void run_gather_elements(OperatorContext& context) {
  context.set_output(gather_elements(context.input(0), context.input(1), read_int_attribute(context, "axis", 0)));
}

void run_gather_nd(OperatorContext& context) {
  context.set_output(gather_slices(context.input(0), context.input(1), read_int_attribute(context, "batch_dims", 0)));
}

void run_local_response_norm(OperatorContext& context, std::string_view bias_name) {
  const auto size = context.get_attribute<int64_t>("size");
  const double alpha = read_float_attribute(context, "alpha", 1e-4F);
  const double beta = read_float_attribute(context, "beta", 0.75F);
  context.set_output(
      local_response_norm(get_float_input(context, 0), size, alpha, beta, read_float_attribute(context, bias_name, 1)));
}

}  // namespace tensorblame
