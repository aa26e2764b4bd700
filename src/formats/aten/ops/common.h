#pragma once

#include <algorithm>
#include <cmath>
#include <numbers>
#include <utility>
#include <vector>

#include "formats/aten/args.h"
#include "formats/aten/ops/tables.h"
#include "formats/formulas.h"
#include "kernels/convert.h"
#include "kernels/elementwise.h"
#include "kernels/reduce.h"
#include "kernels/tensor_manipulation.h"
#include "support/fail.h"

// Helpers shared by the operator implementations.
namespace tensorblame::aten {

// Promotes integer types to PyTorch's default float type, for operators that require floats.
inline DType promote_to_float(DType type) { return is_float(type) ? type : DType::f32; }
// Returns the type in which PyTorch's kernels compute results of the float type `type`.
inline DType get_arithmetic_type(DType type) { return type == DType::f64 ? DType::f64 : DType::f32; }
inline Tensor get_float_operand(Args& args) {
  const Tensor x = args.get_first_tensor();
  return args.convert_tensor(x, promote_to_float(x.type()));
}

// The shape and type of a created tensor come from the arguments "size" and "dtype", or otherwise from "self".
inline Shape get_output_shape(Args& args) {
  return args.has_parameter("size") ? args.get_ints("size") : args.get_first_tensor().shape();
}
inline DType get_output_dtype(Args& args, DType default_dtype) {
  return args.get_dtype("dtype", args.has_parameter("self") ? args.get_first_tensor().type() : default_dtype);
}

inline Tensor make_scalar_like(const Tensor& x, double value) { return Tensor::scalar(value, x.type()); }
inline Tensor sigmoid(const Tensor& x) { return apply(UnaryOp::sigmoid, x); }
inline Tensor equal(const Tensor& x, double value) { return apply(BinaryOp::equal, x, Tensor::scalar(value)); }
inline Tensor is_greater_than(const Tensor& x, double value) { return apply(BinaryOp::less, Tensor::scalar(value), x); }
inline Tensor is_less_than(const Tensor& x, double value) { return apply(BinaryOp::less, x, Tensor::scalar(value)); }
inline Tensor flatten_to_vector(const Tensor& x) { return reshape(x, {x.count()}); }
// PyTorch treats a rank-0 tensor as a vector with one element.
inline Tensor ensure_at_least_1d(const Tensor& x) { return x.rank() == 0 ? flatten_to_vector(x) : x; }
inline Tensor mask_to_zero(const Tensor& mask, const Tensor& x) { return where(mask, make_scalar_like(x, 0), x); }
inline Tensor sum(const Tensor& x, const Shape& axes) { return reduce(Reduction::sum, x, axes); }
inline Tensor mean(const Tensor& x, const Shape& axes) { return reduce(Reduction::mean, x, axes); }

// Returns log(exp(lhs) + exp(rhs)) without overflow.
inline double add_logarithms(double lhs, double rhs) {
  if (lhs == rhs) return lhs + std::numbers::ln2;  // the difference of equal infinities is NaN
  return std::max(lhs, rhs) + std::log1p(std::exp(-std::abs(lhs - rhs)));
}

// PyTorch rounds a number to `type` before comparing `x` with it, so that a stored 0.1 equals 0.1. In exact mode `x`
// may also contain an unrounded 0.1, which must compare equal too.
inline Tensor get_comparison_operand(Args& args, Args::Name name, const Tensor& x, DType type) {
  if (!is_float(type)) return args.get_tensor_as(name, type);
  const double number = args.get_float(name);
  const double rounded_number = round_to(number, type);
  return rounded_number == number
             ? make_scalar_like(x, number)
             : where(equal(x, number), make_scalar_like(x, number), make_scalar_like(x, rounded_number));
}

// Returns the list argument `name`. Throws Error if it is empty or contains None.
inline std::vector<Tensor> get_tensor_list(Args& args, Args::Name name) {
  std::vector<Tensor> list = args.get_tensors(name);
  if (list.empty() || !std::ranges::all_of(list, [](const Tensor& item) { return static_cast<bool>(item); })) {
    fail("the argument \"{}\" must be a list of tensors", name);
  }
  return list;
}

// Maps the string argument `name` to its value in `options`. None selects the first option.
template <class T>
T parse_enum_argument(Args& args, Args::Name name, EnumOptions<T> options) {
  return parse_enum_value(args.get_string(name, options.begin()->first), options, "argument", name);
}

// Returns whether a backward operator must compute the gradient at `output_index`.
inline bool is_gradient_requested(Args& args, int output_index) {
  const Shape mask = args.get_ints("output_mask");
  return output_index < std::ssize(mask) && mask[output_index] != 0 && args.is_output_used(output_index);
}

// Adapts an operator on [batch, channels, spatial axes...] that also accepts an input without the batch axis.
class BatchAxisAdapter {
 public:
  BatchAxisAdapter(const Tensor& x, int64_t spatial_rank) : is_unbatched_(x.rank() == spatial_rank + 1) {
    if (!is_unbatched_) require_rank(x, static_cast<int>(spatial_rank) + 2, "the input");
  }
  Tensor add_batch_axis(const Tensor& x) const { return is_unbatched_ ? unsqueeze(x, 0) : x; }
  Tensor remove_batch_axis(const Tensor& x) const { return is_unbatched_ && x ? select(x, 0, 0) : x; }

 private:
  bool is_unbatched_;
};

}  // namespace tensorblame::aten
