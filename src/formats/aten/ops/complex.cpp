// Operators on complex tensors, whose trailing axis holds the real and imaginary components.
#include <complex>

#include "formats/aten/ops/common.h"
#include "kernels/einsum.h"

namespace tensorblame::aten {
namespace {

using Complex = std::complex<double>;

struct Components {
  Tensor real;
  Tensor imaginary;
};

Components get_components(Args& args, Args::Name name, DType type, size_t list_index = 0) {
  return {args.convert_tensor(args.get_component(name, Component::real, list_index), type),
          args.convert_tensor(args.get_component(name, Component::imaginary, list_index), type)};
}

// Returns the first two arguments in their promoted type.
std::pair<Components, Components> get_complex_operands(Args& args) {
  const Args::Name lhs_name = args.get_parameter_name(0);
  const Args::Name rhs_name = args.get_parameter_name(1);
  const DType type = args.get_promoted_type({lhs_name, rhs_name});
  return {get_components(args, lhs_name, type), get_components(args, rhs_name, type)};
}

Tensor join_components(const Tensor& real, const Tensor& imaginary) {
  const Shape shape = broadcast_shapes(real.shape(), imaginary.shape());
  return stack({real.broadcast_to(shape), imaginary.broadcast_to(shape)}, -1);
}

// Applies `function` to each pair of elements.
template <class Function>
Components map_complex(const Components& lhs, const Components& rhs, Function function) {
  const Shape shape = broadcast_shapes(lhs.real.shape(), rhs.real.shape());
  std::vector<double> reals = to_floats(lhs.real.broadcast_to(shape));
  std::vector<double> imaginaries = to_floats(lhs.imaginary.broadcast_to(shape));
  const std::vector<double> rhs_reals = to_floats(rhs.real.broadcast_to(shape));
  const std::vector<double> rhs_imaginaries = to_floats(rhs.imaginary.broadcast_to(shape));
  for (size_t index = 0; index < reals.size(); ++index) {
    const Complex result =
        function(Complex(reals[index], imaginaries[index]), Complex(rhs_reals[index], rhs_imaginaries[index]));
    reals[index] = result.real();
    imaginaries[index] = result.imag();
  }
  return {Tensor::from_floats(reals, shape, lhs.real.type()), Tensor::from_floats(imaginaries, shape, lhs.real.type())};
}

// `function` returns a Complex or a double.
template <auto function>
Results run_complex_unary(Args& args) {
  const Components x = get_components(args, "self", promote_to_float(args.get_first_tensor().type()));
  const Components result = map_complex(x, x, [](Complex value, Complex) { return function(value); });
  constexpr bool kIsReal = std::is_same_v<decltype(function(Complex())), double>;
  return kIsReal ? result.real : join_components(result.real, result.imaginary);
}

template <Complex (*function)(Complex, Complex)>
Results run_complex_binary(Args& args) {
  const auto [lhs, rhs] = get_complex_operands(args);
  const Components result = map_complex(lhs, rhs, function);
  return join_components(result.real, result.imaginary);
}

double compute_magnitude(Complex z) { return std::abs(z); }
double compute_phase(Complex z) { return std::arg(z); }
Complex compute_exp(Complex z) { return std::exp(z); }
Complex compute_log(Complex z) { return std::log(z); }
Complex compute_sqrt(Complex z) { return std::sqrt(z); }
Complex compute_square(Complex z) { return z * z; }
Complex compute_reciprocal(Complex z) { return 1.0 / z; }
Complex compute_quotient(Complex lhs, Complex rhs) { return lhs / rhs; }

// std::pow uses the logarithm of `base`, which gives NaN for zero and infinite values.
Complex compute_power(Complex base, Complex exponent) {
  if (exponent == 0.0) return 1;
  return exponent == 0.5 ? std::sqrt(base) : std::pow(base, exponent);
}

// Extends `multiply`, which is linear in each of its two real operands, to complex operands.
template <class Function>
Tensor multiply_complex(const Components& lhs, const Components& rhs, Function multiply) {
  return join_components(multiply(lhs.real, rhs.real) - multiply(lhs.imaginary, rhs.imaginary),
                         multiply(lhs.real, rhs.imaginary) + multiply(lhs.imaginary, rhs.real));
}

Results run_complex_mul(Args& args) {
  const auto [lhs, rhs] = get_complex_operands(args);
  return multiply_complex(lhs, rhs, [](const Tensor& a, const Tensor& b) { return a * b; });
}

Results run_complex_matmul(Args& args) {
  const auto [lhs, rhs] = get_complex_operands(args);
  const Accumulator accumulator = args.context().select_accumulator(lhs.real.type());
  return multiply_complex(lhs, rhs, [&](const Tensor& a, const Tensor& b) { return matmul(a, b, accumulator, {}); });
}

Results run_complex_einsum(Args& args) {
  args.ignore_argument("path", "only selects the contraction order");
  if (const size_t operand_count = get_tensor_list(args, "tensors").size(); operand_count != 2)
    fail<Unsupported>("only 2 complex operands are supported, got {}", operand_count);
  const DType type = args.get_promoted_type({"tensors"});
  const std::string equation = args.get_string("equation");
  return multiply_complex(get_components(args, "tensors", type, 0), get_components(args, "tensors", type, 1),
                          [&](const Tensor& a, const Tensor& b) {
                            return einsum(equation, std::vector{a, b}, args.context().select_accumulator(type));
                          });
}

Results run_on_real_component(Args& args) { return args.compute_component(Component::real); }

Results run_on_each_component(Args& args) {
  std::vector<Tensor> results = args.compute_component(Component::real);
  if (args.has_argument("dtype") && !find_component_dtype(args.get_string("dtype"))) {
    if (results.front().type() == DType::boolean) fail<Unsupported>("a complex to bool conversion is not supported");
    return results;
  }
  std::ranges::transform(results, args.compute_component(Component::imaginary), results.begin(), join_components);
  return results;
}

Results run_reinterpretation(Args& args) { return args.get_first_tensor(); }

template <Component component>
Results run_get_component(Args& args) {
  return args.get_component("self", component);
}

Results run_conjugate(Args& args) {
  if (!args.is_complex("self")) return args.get_first_tensor();
  return join_components(args.get_component("self", Component::real),
                         -args.get_component("self", Component::imaginary));
}

Results run_make_complex(Args& args) { return join_components(args.get_tensor("real"), args.get_tensor("imag")); }

Results run_polar(Args& args) {
  const Tensor magnitude = args.get_tensor("abs");
  const Tensor phase = args.get_tensor("angle");
  return join_components(magnitude * apply(UnaryOp::cos, phase), magnitude * apply(UnaryOp::sin, phase));
}

// The phase of a negative zero is 0 if the tensor is real.
Results run_angle(Args& args) {
  if (args.is_complex("self")) return run_complex_unary<compute_phase>(args);
  const Tensor x = get_float_operand(args);
  return where(apply(UnaryOp::is_nan, x), x, cast(is_less_than(x, 0), x.type()) * std::numbers::pi);
}

constexpr OperatorDefinition kComplexOperators[] = {
    {"view_as_complex view_as_complex_copy", run_reinterpretation, kAlias | kDataMovement, ComplexResult::always},
    {"view_as_real view_as_real_copy", run_reinterpretation, kAlias | kDataMovement, ComplexResult::never},
    {"real", run_get_component<Component::real>, kDataMovement, ComplexResult::never},
    {"imag", run_get_component<Component::imaginary>, kDataMovement, ComplexResult::never},
    {"_conj conj_physical _conj_physical", run_conjugate, 0, ComplexResult::like_operands},
    {"complex", run_make_complex, kDataMovement, ComplexResult::always},
    {"polar", run_polar, 0, ComplexResult::always},
    {"angle", run_angle, 0, ComplexResult::never},
};

constexpr OperatorDefinition kComplexVariants[] = {
    {"alias alias_copy clone contiguous detach detach_copy lift_fresh_copy view view_copy _unsafe_view reshape view_as "
     "reshape_as flatten ravel unflatten squeeze squeeze_copy unsqueeze unsqueeze_copy permute permute_copy transpose "
     "transpose_copy swapaxes swapdims t t_copy numpy_T mT movedim moveaxis expand expand_copy expand_as broadcast_to "
     "select select_copy slice slice_copy narrow diagonal select_scatter slice_scatter unfold split split.sizes "
     "split_with_sizes split_with_sizes_copy chunk tensor_split unbind cat concat concatenate stack repeat tile flip "
     "roll fft_fftshift fft_ifftshift triu tril pad constant_pad_nd index index_select gather index_put where "
     "masked_fill to _to_copy type_as copy zeros zeros_like new_zeros zero empty empty_like new_empty full full_like "
     "new_full fill fill.Tensor add sub subtract rsub neg negative sum mean cumsum",
     run_on_each_component, 0, ComplexResult::like_operands},
    {"sym_size sym_numel", run_on_real_component, 0, ComplexResult::never},
    {"abs absolute", run_complex_unary<compute_magnitude>, 0, ComplexResult::never},
    {"exp", run_complex_unary<compute_exp>, 0, ComplexResult::like_operands},
    {"log", run_complex_unary<compute_log>, 0, ComplexResult::like_operands},
    {"sqrt", run_complex_unary<compute_sqrt>, 0, ComplexResult::like_operands},
    {"square", run_complex_unary<compute_square>, 0, ComplexResult::like_operands},
    {"reciprocal", run_complex_unary<compute_reciprocal>, 0, ComplexResult::like_operands},
    {"div divide true_divide", run_complex_binary<compute_quotient>, 0, ComplexResult::like_operands},
    {"pow", run_complex_binary<compute_power>, 0, ComplexResult::like_operands},
    {"mul multiply", run_complex_mul, 0, ComplexResult::like_operands},
    {"matmul linalg_matmul mm bmm mv dot", run_complex_matmul, 0, ComplexResult::like_operands},
    {"einsum", run_complex_einsum, 0, ComplexResult::like_operands},
};

}  // namespace

std::span<const OperatorDefinition> get_complex_operators() { return kComplexOperators; }

std::span<const OperatorDefinition> get_complex_variants() { return kComplexVariants; }

}  // namespace tensorblame::aten
