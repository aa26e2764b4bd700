#include "kernels/indexing.h"
#include "formats/onnx/ops/common.h"
#include "formats/onnx/ops/tables.h"
#include "kernels/convert.h"
#include "kernels/elementwise.h"
#include "kernels/ordering.h"
#include "kernels/tensor_manipulation.h"

namespace tensorblame::onnx {
namespace {

void gather_axis(OperatorContext& context) {
  context.set_output(gather(context.input(0), context.input(1), read_int_attribute(context, "axis", 0)));
}

ScatterReduction read_scatter_reduction(OperatorContext& context) {
  return read_enum_attribute<ScatterReduction>(context, "reduction",
                                               {{"none", ScatterReduction::replace},
                                                {"add", ScatterReduction::add},
                                                {"mul", ScatterReduction::multiply},
                                                {"min", ScatterReduction::minimum},
                                                {"max", ScatterReduction::maximum},
                                                {"mean", ScatterReduction::mean}});
}

void tensor_scatter(OperatorContext& context) {
  const Tensor& cache = context.input(0);
  const Tensor& update = context.input(1);
  const int64_t axis = read_int_attribute(context, "axis", -2);
  require_rank(update, cache.rank(), "the update");
  Tensor write_indices = align_to_axis(iota(update.size(axis)), axis, cache.rank());
  if (context.has_input(2)) write_indices = write_indices + align_to_axis(context.input(2), 0, cache.rank());
  if (read_enum_attribute<bool>(context, "mode", {{"linear", false}, {"circular", true}})) {
    write_indices = apply(BinaryOp::floor_modulo, write_indices, make_int_vector(Shape{cache.size(axis)}));
  }
  context.set_output(
      scatter_elements(cache, write_indices.broadcast_to(update.shape()), update, axis, ScatterReduction::replace));
}

// Returns input 0 and "axis", or the flattened input and axis 0 if the attribute is absent.
std::pair<Tensor, int64_t> get_input_and_axis(OperatorContext& context) {
  const Tensor& x = context.input(0);
  if (const std::optional<int64_t> axis = context.find_attribute<int64_t>("axis")) return {x, *axis};
  return {reshape(x, {x.count()}), 0};
}

void compress(OperatorContext& context) {
  const auto [x, axis] = get_input_and_axis(context);
  require_rank(context.input(1), 1, "the condition");
  context.set_output(gather(x, select(nonzero(context.input(1)), 0, 0), axis));
}

void unique(OperatorContext& context) {
  const auto [x, axis] = get_input_and_axis(context);
  const UniqueResult unique_values = find_unique_slices(x, axis, context.get_bool_attribute("sorted", true));
  context.set_output(0, gather(x, unique_values.first_indices, axis));
  context.set_output(1, unique_values.first_indices);
  context.set_output(2, unique_values.inverse);
  context.set_output(3, unique_values.counts);
}

void non_zero(OperatorContext& context) { context.set_output(nonzero(context.input(0))); }

void set_one_hot_output(OperatorContext& context, const Tensor& indices) {
  const Tensor& values = context.input(2);
  require_shape(values, {2}, "the values");
  const Tensor is_hot = one_hot(indices, to_int(context.input(1)), read_int_attribute(context, "axis", -1));
  context.set_output(where(is_hot, select(values, 0, 1), select(values, 0, 0)));
}

// Before opset 11, a negative index selects no class.
void one_hot_9(OperatorContext& context) {
  const Tensor indices = cast(context.input(0), DType::i64);
  const Tensor out_of_range_index = reshape(cast(context.input(1), DType::i64), {});
  set_one_hot_output(context, where(apply(BinaryOp::less, indices, Tensor::scalar(0)), out_of_range_index, indices));
}

void one_hot_11(OperatorContext& context) { set_one_hot_output(context, context.input(0)); }

void reverse_sequence(OperatorContext& context) {
  const int64_t time_axis = read_int_attribute(context, "time_axis", 0);
  context.set_output(
      reverse_sequences(context.input(0), context.input(1), time_axis, read_int_attribute(context, "batch_axis", 1)));
}

template <bool find_maximum>
void run_arg_extreme(OperatorContext& context) {
  const int64_t axis = read_int_attribute(context, "axis", 0);
  const Tensor indices =
      find_extremum_index(context.input(0), axis, find_maximum, context.get_bool_attribute("select_last_index"));
  context.set_output(context.get_bool_attribute("keepdims", true) ? indices : select(indices, axis, 0));
}

template <ArgumentSource source>
void top_k(OperatorContext& context) {
  context.ignore_attribute("sorted", "sorted results are valid either way");
  const int64_t axis = read_int_attribute(context, "axis", -1);
  const int64_t k = source == ArgumentSource::input ? to_int(context.input(1)) : context.get_attribute<int64_t>("k");
  const Tensor indices = find_top_k_indices(context.input(0), axis, k, context.get_bool_attribute("largest", true));
  context.set_output(0, gather_elements(context.input(0), indices, axis));
  context.set_output(1, indices);
}

constexpr OperatorDefinition kIndexingOperators[] = {
    {1, {"Gather", gather_axis, kDataMovement | kGather}},
    {11, {"GatherElements", run_gather_elements, kDataMovement}},
    {11, {"GatherND", run_gather_nd, kDataMovement}},
    {9, {"Scatter", run_scatter_elements<read_scatter_reduction>}},
    {11, {"ScatterElements", run_scatter_elements<read_scatter_reduction>}},
    {11, {"ScatterND", run_scatter_nd<read_scatter_reduction>}},
    {24, {"TensorScatter", tensor_scatter, kDataMovement}},
    {9, {"Compress", compress, kDataMovement}},
    {10, {"ReverseSequence", reverse_sequence, kDataMovement}},
    {11, {"Unique", unique, kDiscontinuous}},
    {9, {"NonZero", non_zero, kDiscontinuous}},
    {9, {"OneHot", one_hot_9, kDiscontinuous}},
    {11, {"OneHot", one_hot_11, kDiscontinuous}},
    {1, {"ArgMax", run_arg_extreme<true>, kDiscontinuous}},
    {1, {"ArgMin", run_arg_extreme<false>, kDiscontinuous}},
    {1, {"TopK", top_k<ArgumentSource::attribute>, kDiscontinuous}},
    {10, {"TopK", top_k<ArgumentSource::input>, kDiscontinuous}},
};

}  // namespace

std::span<const OperatorDefinition> get_indexing_operators() { return kIndexingOperators; }

}  // namespace tensorblame::onnx
