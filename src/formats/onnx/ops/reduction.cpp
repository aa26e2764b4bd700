#include "formats/onnx/ops/common.h"
#include "formats/onnx/ops/tables.h"
#include "formats/reductions.h"
#include "kernels/convert.h"
#include "kernels/ordering.h"

namespace tensorblame::onnx {
namespace {

using namespace reductions;

template <ReduceFunction kernel, ArgumentSource source>
void run_reduction(OperatorContext& context) {
  const int rank = context.input(0).rank();
  Shape axes = normalise_axes(read_int_list(context, source, "axes", 1), rank);
  const bool noop_with_empty_axes = context.get_bool_attribute("noop_with_empty_axes");
  if (axes.empty() && !noop_with_empty_axes) axes = make_axis_range(0, rank);
  set_reduced_output(context, kernel, axes, context.get_bool_attribute("keepdims", true));
}

// The mean of an empty tensor is undefined. Specification variant 0 returns NaN; the other variants return zero.
template <ArgumentSource source>
void run_reduce_mean(OperatorContext& context) {
  const bool returns_zero = context.input(0).count() == 0 && context.precision().spec_variant > 0;
  (returns_zero ? run_reduction<apply_reduction<Reduction::sum>, source>
                : run_reduction<apply_reduction<Reduction::mean>, source>)(context);
}

template <CumulativeOp function>
void run_cumulative(OperatorContext& context) {
  const bool exclusive = context.get_bool_attribute("exclusive");
  context.set_output(accumulate_along_axis(function, context.input(0), to_int(context.input(1)), exclusive,
                                           context.get_bool_attribute("reverse")));
}

constexpr OperatorDefinition kReductionOperators[] = {
    {1, {"ReduceSum", run_reduction<apply_reduction<Reduction::sum>, ArgumentSource::attribute>, kReduction}},
    {13, {"ReduceSum", run_reduction<apply_reduction<Reduction::sum>, ArgumentSource::input>, kReduction}},
    {1, {"ReduceMean", run_reduce_mean<ArgumentSource::attribute>, kReduction | kHasSpecVariants}},
    {18, {"ReduceMean", run_reduce_mean<ArgumentSource::input>, kReduction | kHasSpecVariants}},
    {1, {"ReduceProd", run_reduction<apply_reduction<Reduction::product>, ArgumentSource::attribute>}},
    {18, {"ReduceProd", run_reduction<apply_reduction<Reduction::product>, ArgumentSource::input>}},
    {1, {"ReduceMin", run_reduction<apply_reduction<Reduction::minimum>, ArgumentSource::attribute>}},
    {18, {"ReduceMin", run_reduction<apply_reduction<Reduction::minimum>, ArgumentSource::input>}},
    {1, {"ReduceMax", run_reduction<apply_reduction<Reduction::maximum>, ArgumentSource::attribute>}},
    {18, {"ReduceMax", run_reduction<apply_reduction<Reduction::maximum>, ArgumentSource::input>}},
    {1, {"ReduceSumSquare", run_reduction<sum_of_squares, ArgumentSource::attribute>, kReduction}},
    {18, {"ReduceSumSquare", run_reduction<sum_of_squares, ArgumentSource::input>, kReduction}},
    {1, {"ReduceL1", run_reduction<l1_norm, ArgumentSource::attribute>, kReduction}},
    {18, {"ReduceL1", run_reduction<l1_norm, ArgumentSource::input>, kReduction}},
    {1, {"ReduceL2", run_reduction<l2_norm, ArgumentSource::attribute>, kReduction}},
    {18, {"ReduceL2", run_reduction<l2_norm, ArgumentSource::input>, kReduction}},
    {1, {"ReduceLogSum", run_reduction<log_sum, ArgumentSource::attribute>, kReduction}},
    {18, {"ReduceLogSum", run_reduction<log_sum, ArgumentSource::input>, kReduction}},
    {1, {"ReduceLogSumExp", run_reduction<log_sum_exp_f64, ArgumentSource::attribute>, kReduction}},
    {18, {"ReduceLogSumExp", run_reduction<log_sum_exp_f64, ArgumentSource::input>, kReduction}},
    {11, {"CumSum", run_cumulative<CumulativeOp::sum>, kReduction}},
    {26, {"CumProd", run_cumulative<CumulativeOp::product>}},
};

}  // namespace

std::span<const OperatorDefinition> get_reduction_operators() { return kReductionOperators; }

}  // namespace tensorblame::onnx
