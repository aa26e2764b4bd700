#include "formats/onnx/ops/common.h"
#include "formats/onnx/ops/tables.h"
#include "kernels/determinant.h"
#include "kernels/einsum.h"
#include "kernels/elementwise.h"
#include "kernels/tensor_manipulation.h"

namespace tensorblame::onnx {
namespace {

void gemm(OperatorContext& context) {
  context.set_output(compute_gemm(context, context.input(0), context.input(1), context.optional_input(2)));
}

void gemm_6(OperatorContext& context) {
  context.ignore_attribute("broadcast", "the shape of C determines it");
  gemm(context);
}

void det(OperatorContext& context) { context.set_output(determinant(get_float_input(context, 0))); }

void run_einsum(OperatorContext& context) {
  context.set_output(einsum(context.get_attribute<std::string>("equation"), get_all_inputs(context),
                            context.select_accumulator(context.input(0).type())));
}

void fused_gemm(OperatorContext& context) {
  const NamedActivation& activation = get_activation(context.get_attribute<std::string>("activation"));
  const double alpha = read_float_attribute(context, "activation_alpha", activation.alpha);
  const double beta = read_float_attribute(context, activation.name == "Selu" ? "activation_gamma" : "activation_beta",
                                           activation.beta);
  const Tensor product =
      compute_gemm(context, get_float_input(context, 0), context.input(1), context.optional_input(2));
  context.set_output(activation.function(product, alpha, beta));
}

void fused_matmul(OperatorContext& context) {
  const auto get_operand = [&](int index, std::string_view batch_flag, std::string_view transpose_flag) {
    const Tensor x = context.get_bool_attribute(batch_flag) ? move_axis(get_float_input(context, index), 0, -2)
                                                            : get_float_input(context, index);
    return context.get_bool_attribute(transpose_flag) && x.rank() > 1 ? x.swap_axes(-1, -2) : x;
  };
  const Tensor a = get_operand(0, "transBatchA", "transA");
  const Tensor product = matmul(a, get_operand(1, "transBatchB", "transB"), context.select_accumulator(a.type()));
  const double alpha = read_float_attribute(context, "alpha", 1);
  context.set_output(alpha == 1 ? product : product * alpha);
}

// operators.cpp adds MatMul, which is shared between formats.
constexpr OperatorDefinition kLinearAlgebraOperators[] = {
    {6, {"Gemm", gemm_6, kContraction}},
    {7, {"Gemm", gemm, kContraction}},
    {11, {"Det", det, kContraction}},
    {12, {"Einsum", run_einsum, kContraction}},
    {1, {"FusedGemm", fused_gemm, kContraction}, kMicrosoft},
    {1, {"FusedMatMul", fused_matmul, kContraction}, kMicrosoft},
};

}  // namespace

Tensor compute_gemm(OperatorContext& context, const Tensor& a, const Tensor& b, const Tensor& c) {
  require_rank(b, 2, "B");
  const Tensor lhs = context.get_bool_attribute("transA") && a.rank() > 1 ? a.swap_axes(-1, -2) : a;
  const Tensor rhs = context.get_bool_attribute("transB") ? b.swap_axes(0, 1) : b;
  const double alpha = read_float_attribute(context, "alpha", 1);
  const double beta = read_float_attribute(context, "beta", 1);
  const Accumulator accumulator = context.select_accumulator(a.type());
  // As in BLAS, `c` is not read if `beta` is zero.
  const Tensor bias = beta == 0 ? Tensor() : c;
  if (alpha == 1 && (beta == 1 || !bias)) return matmul(lhs, rhs, accumulator, bias);
  const Tensor product = matmul(lhs, rhs, accumulator) * Tensor::scalar(alpha);
  return cast(bias ? product + (bias * Tensor::scalar(beta)).broadcast_to(product.shape()) : product, a.type());
}

std::span<const OperatorDefinition> get_linear_algebra_operators() { return kLinearAlgebraOperators; }

}  // namespace tensorblame::onnx
