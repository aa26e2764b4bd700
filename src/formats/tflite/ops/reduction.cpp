// Reductions, normalisations and orderings along axes.
#include <set>

#include "formats/formulas.h"
#include "formats/tflite/integer_kernels.h"
#include "formats/tflite/ops/tables.h"
#include "kernels/convert.h"
#include "kernels/norms.h"
#include "kernels/ordering.h"
#include "kernels/reduce.h"
#include "kernels/tensor_manipulation.h"

namespace tensorblame::tflite {
namespace {

// The axes may repeat, and an empty list reduces nothing.
template <Reduction reduction>
Tensor compute_reduction(const Operands& operands) {
  const Tensor& x = operands[0];
  const bool keeps_axes = operands.context.get_bool_attribute("keep_dims");
  std::set<int64_t> unique_axes;
  for (const int64_t axis : to_ints(operands[1])) unique_axes.insert(normalise_axis(axis, std::max(x.rank(), 1)));
  if (unique_axes.empty() || x.rank() == 0) return x;
  const Shape axes(unique_axes.begin(), unique_axes.end());
  const Tensor result = reduce(reduction, x, axes);
  return keeps_axes ? result : squeeze(result, axes);
}

Tensor compute_softmax(const Operands& operands) {
  const auto beta = operands.context.get_attribute<double>("beta");
  return softmax(beta == 1 ? operands[0] : operands[0] * beta, -1);
}

Tensor compute_log_softmax(const Operands& operands) { return log_softmax(operands[0], -1); }

Tensor compute_l2_normalisation(const Operands& operands) {
  constexpr float kMinNorm = 1e-6F;
  return operands[0] / clamp(p_norm(operands[0], 2, Shape{-1}), kMinNorm, HUGE_VAL);
}

Tensor compute_cumulative_sum(const Operands& operands) {
  const bool is_exclusive = operands.context.get_bool_attribute("exclusive");
  return accumulate_along_axis(CumulativeOp::sum, operands[0], to_int(operands[1]), is_exclusive,
                               operands.context.get_bool_attribute("reverse"));
}

template <bool selects_largest>
Tensor compute_extremum_index(const Operands& operands) {
  const int64_t axis = to_int(operands[1]);
  return cast(squeeze(find_extremum_index(operands[0], axis, selects_largest), Shape{axis}),
              read_result_type(operands.context));
}

std::vector<Tensor> compute_top_k(const Operands& operands) {
  const Tensor indices = find_top_k_indices(operands[0], -1, to_int(operands[1]), true);
  return {gather_elements(operands[0], indices, -1), indices.with_type(DType::i32)};
}

constexpr OperatorDefinition kReductionOperators[] = {
    define_operator<compute_reduction<Reduction::mean>, 0, simulate_mean>(40, "MEAN", kReduction, OptionsType::reducer),
    define_operator<compute_reduction<Reduction::sum>, 0, simulate_rescaling>(74, "SUM", kReduction,
                                                                              OptionsType::reducer),
    define_operator<compute_reduction<Reduction::product>>(81, "REDUCE_PROD", kReduction, OptionsType::reducer),
    define_operator<compute_reduction<Reduction::maximum>, kKeepsLevels>(82, "REDUCE_MAX", 0, OptionsType::reducer),
    define_operator<compute_reduction<Reduction::minimum>, kKeepsLevels>(89, "REDUCE_MIN", 0, OptionsType::reducer),
    define_operator<compute_reduction<Reduction::maximum>>(91, "REDUCE_ANY", 0, OptionsType::reducer),
    define_operator<compute_reduction<Reduction::minimum>>(140, "REDUCE_ALL", 0, OptionsType::reducer),
    define_operator<compute_softmax>(25, "SOFTMAX", kReduction, OptionsType::softmax),
    define_operator<compute_log_softmax>(50, "LOG_SOFTMAX", kReduction),
    define_operator<compute_l2_normalisation>(11, "L2_NORMALIZATION", kReduction, OptionsType::l2_norm),
    define_operator<compute_cumulative_sum>(128, "CUMSUM", kReduction, OptionsType::cumsum),
    with_result_type(
        define_operator<compute_extremum_index<true>>(56, "ARG_MAX", kDiscontinuous, OptionsType::arg_max)),
    with_result_type(
        define_operator<compute_extremum_index<false>>(79, "ARG_MIN", kDiscontinuous, OptionsType::arg_min)),
    define_operator<compute_top_k, kKeepsLevels>(48, "TOPK_V2", kDiscontinuous),
};

}  // namespace

std::span<const OperatorDefinition> get_reduction_operators() { return kReductionOperators; }

}  // namespace tensorblame::tflite
