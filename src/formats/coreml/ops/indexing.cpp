#include "kernels/indexing.h"
#include "formats/coreml/ops/common.h"
#include "formats/coreml/ops/tables.h"
#include "formats/slicing.h"
#include "kernels/convert.h"
#include "kernels/elementwise.h"
#include "kernels/ordering.h"
#include "kernels/reduce.h"
#include "kernels/tensor_manipulation.h"

namespace tensorblame::coreml {
namespace {

// From iOS 17 a negative index does not count from the end of its axis.
template <void (*run)(OperatorContext&)>
void run_with_non_negative_indices(OperatorContext& context) {
  context.ignore_attribute("validate_indices", "an out-of-bounds index never has a defined result");
  const Tensor& indices = context.input(1);
  if (const int64_t index = indices.count() == 0 ? 0 : to_int(reduce_all(Reduction::minimum, indices)); index < 0) {
    fail<Unsupported>(
        "index {} is out of bounds from iOS 17, so Core ML raises an error or returns undefined values; add the size "
        "of the axis to negative indices",
        index);
  }
  run(context);
}

void gather_axis(OperatorContext& context) {
  const int axis = normalise_axis(read_int_attribute(context, "axis", 0), context.input(0).rank());
  context.set_output(
      gather_in_batches(context.input(0), context.input(1), axis, read_int_attribute(context, "batch_dims", 0)));
}

// Each of these functions scatters `updates` into `data` at the indices in input 1.
using ScatterFunction = Tensor (*)(OperatorContext&, const Tensor& data, const Tensor& updates, ScatterReduction);

Tensor scatter_axis(OperatorContext& context, const Tensor& data, const Tensor& updates, ScatterReduction reduction) {
  const int axis = normalise_axis(read_int_attribute(context, "axis", 0), data.rank());
  require_rank(context.input(1), 1, "the indices");
  const Tensor indices = align_to_axis(context.input(1), axis, updates.rank()).broadcast_to(updates.shape());
  return scatter_elements(data, indices, updates, axis, reduction);
}

Tensor scatter_along_axis(OperatorContext& context, const Tensor& data, const Tensor& updates,
                          ScatterReduction reduction) {
  return scatter_elements(data, context.input(1), updates, read_int_attribute(context, "axis", 0), reduction);
}

Tensor scatter_nd(OperatorContext& context, const Tensor& data, const Tensor& updates, ScatterReduction reduction) {
  return scatter_slices(data, context.input(1), updates, reduction);
}

template <ScatterFunction scatter>
void run_scatter(OperatorContext& context) {
  const Tensor& data = context.input(0);
  const Tensor& updates = context.input(2);
  const auto mode = context.get_attribute<std::string>("mode", "add");
  if (mode == "sub") return context.set_output(scatter(context, data, -updates, ScatterReduction::add));
  if (mode == "div") {
    return context.set_output(
        data / scatter(context, full(data.shape(), 1, data.type()), updates, ScatterReduction::multiply));
  }
  const auto reduction = parse_enum_value<ScatterReduction>(mode,
                                                            {{"add", ScatterReduction::add},
                                                             {"update", ScatterReduction::replace},
                                                             {"mul", ScatterReduction::multiply},
                                                             {"min", ScatterReduction::minimum},
                                                             {"max", ScatterReduction::maximum}},
                                                            "attribute", "mode");
  context.set_output(scatter(context, data, updates, reduction));
}

void non_zero(OperatorContext& context) {
  context.set_output(nonzero(context.input(0)).swap_axes(0, 1).with_type(DType::i32));
}

void run_one_hot(OperatorContext& context) {
  const auto get_input_or_default = [&](int input_index, double default_value) {
    return context.has_input(input_index) ? context.input(input_index) : Tensor::scalar(default_value, DType::i32);
  };
  const Tensor is_hot = one_hot(context.input(0), to_int(context.input(1)), read_int_attribute(context, "axis", -1));
  context.set_output(where(is_hot, get_input_or_default(2, 1), get_input_or_default(3, 0)));
}

void reverse_sequence(OperatorContext& context) {
  const int64_t time_axis = read_int_attribute(context, "seq_axis", 0);
  context.set_output(
      reverse_sequences(context.input(0), context.input(1), time_axis, read_int_attribute(context, "batch_axis", 0)));
}

template <bool find_maximum>
void run_arg_extreme(OperatorContext& context) {
  const int64_t axis = read_int_attribute(context, "axis", -1);
  const Tensor indices = cast(find_extremum_index(context.input(0), axis, find_maximum),
                              read_dtype_attribute(context, "output_dtype", "int32"));
  context.set_output(context.get_bool_attribute("keep_dims") ? indices : select(indices, axis, 0));
}

void arg_sort(OperatorContext& context) {
  const Tensor& x = context.input(0);
  const int64_t axis = read_int_attribute(context, "axis", -1);
  context.set_output(
      find_top_k_indices(x, axis, x.size(axis), !context.get_bool_attribute("ascending")).with_type(DType::i32));
}

void top_k(OperatorContext& context) {
  context.ignore_attribute("sort", "sorted results are valid either way");
  context.ignore_attribute("return_indices", "the output count determines it");
  const int64_t axis = read_int_attribute(context, "axis", -1);
  const int64_t k = context.has_input(1) ? to_int(context.input(1)) : 1;
  const Tensor indices = find_top_k_indices(context.input(0), axis, k, !context.get_bool_attribute("ascending"));
  context.set_output(0, gather_elements(context.input(0), indices, axis));
  context.set_output(1, cast(indices, read_dtype_attribute(context, "output_indices_dtype", "int32")));
}

void run_cumsum(OperatorContext& context) {
  const int64_t axis = read_int_attribute(context, "axis", 0);
  const bool exclusive = context.get_bool_attribute("exclusive");
  context.set_output(accumulate_along_axis(CumulativeOp::sum, context.input(0), axis, exclusive,
                                           context.get_bool_attribute("reverse")));
}

constexpr OperatorDefinition kIndexingOperators[] = {
    {15, {"gather", gather_axis, kDataMovement | kGather}, "x indices"},
    {17, {"gather", run_with_non_negative_indices<gather_axis>, kDataMovement | kGather}, "x indices"},
    {15, {"gather_along_axis", run_gather_elements, kDataMovement}, "x indices"},
    {17, {"gather_along_axis", run_with_non_negative_indices<run_gather_elements>, kDataMovement}, "x indices"},
    {15, {"gather_nd", run_gather_nd, kDataMovement}, "x indices"},
    {17, {"gather_nd", run_with_non_negative_indices<run_gather_nd>, kDataMovement}, "x indices"},
    {15, {"scatter", run_scatter<scatter_axis>}, "data indices updates"},
    {17, {"scatter", run_with_non_negative_indices<run_scatter<scatter_axis>>}, "data indices updates"},
    {15, {"scatter_along_axis", run_scatter<scatter_along_axis>}, "data indices updates"},
    {17,
     {"scatter_along_axis", run_with_non_negative_indices<run_scatter<scatter_along_axis>>},
     "data indices updates"},
    {15, {"scatter_nd", run_scatter<scatter_nd>}, "data indices updates"},
    {17, {"scatter_nd", run_with_non_negative_indices<run_scatter<scatter_nd>>}, "data indices updates"},
    {15, {"reverse_sequence", reverse_sequence, kDataMovement}, "x lengths"},
    {15, {"non_zero", non_zero, kDiscontinuous}, "x"},
    {15, {"one_hot", run_one_hot, kDiscontinuous}, "indices one_hot_vector_size on_value off_value"},
    {15, {"reduce_argmax", run_arg_extreme<true>, kDiscontinuous}, "x"},
    {15, {"reduce_argmin", run_arg_extreme<false>, kDiscontinuous}, "x"},
    {15, {"argsort", arg_sort, kDiscontinuous}, "x"},
    {15, {"topk", top_k, kDiscontinuous}, "x k"},
    {15, {"cumsum", run_cumsum, kReduction}, "x"},
};

}  // namespace

std::span<const OperatorDefinition> get_indexing_operators() { return kIndexingOperators; }

}  // namespace tensorblame::coreml
