#include <numeric>

#include "formats/aten/ops/common.h"
#include "kernels/indexing.h"
#include "kernels/norms.h"
#include "kernels/ordering.h"

namespace tensorblame::aten {
namespace {

// The axes in the "dim" argument, or all axes if it is empty.
class ReductionAxes {
 public:
  ReductionAxes(Args& args, const Tensor& x) : axes(args.get_ints("dim")), keepdim_(args.get_bool("keepdim")) {
    axes = axes.empty() || x.rank() == 0 ? make_axis_range(0, x.rank()) : normalise_axes(axes, x.rank());
  }
  Tensor apply_keepdim(const Tensor& reduce_with_arguments) const {
    return keepdim_ ? reduce_with_arguments : squeeze(reduce_with_arguments, axes);
  }

  Shape axes;

 private:
  bool keepdim_;
};

// Returns the input in its accumulation type, which is int64 for integers.
Tensor get_accumulation_input(Args& args) {
  const DType type = args.get_first_tensor().type();
  return args.convert_tensor(args.get_first_tensor(), args.get_dtype("dtype", is_float(type) ? type : DType::i64));
}

Tensor apply_reduction(Args& args, Reduction reduction, const Tensor& x) {
  const ReductionAxes reduction_axes(args, x);
  return reduction_axes.apply_keepdim(reduce(reduction, x, reduction_axes.axes));
}

template <Reduction reduction>
Results run_accumulating_reduction(Args& args) {
  return apply_reduction(args, reduction, get_accumulation_input(args));
}

// Unlike the other reductions, PyTorch's CPU kernel does not round the input to a 16-bit "dtype".
Results run_mean(Args& args) {
  const DType type = args.get_dtype("dtype", args.get_first_tensor().type());
  return apply_reduction(args, Reduction::mean, cast(args.get_tensor_as("self", get_arithmetic_type(type)), type));
}

template <Reduction reduction>
Results run_min_max(Args& args) {
  return apply_reduction(args, reduction, args.get_first_tensor());
}

Tensor to_indicator(const Tensor& mask) { return cast(cast(mask, DType::boolean), DType::i64); }

Results run_count_nonzero(Args& args) {
  return apply_reduction(args, Reduction::sum, to_indicator(args.get_first_tensor()));
}

template <bool is_all>
Results run_all_any(Args& args) {
  const Tensor x = args.get_first_tensor();
  ReductionAxes reduction_axes(args, x);
  if (args.has_argument("dim") && args.get_ints("dim").empty()) reduction_axes.axes.clear();
  const Tensor counts = reduction_axes.apply_keepdim(sum(to_indicator(is_all ? equal(x, 0) : x), reduction_axes.axes));
  return cast(is_all ? equal(counts, 0) : is_greater_than(counts, 0),
              x.type() == DType::u8 ? DType::u8 : DType::boolean);
}

template <bool is_max>
Results run_arg_min_max(Args& args) {
  const Tensor x = args.get_first_tensor();
  const ReductionAxes reduction_axes(args, x);
  if (reduction_axes.axes.size() == 1)
    return reduction_axes.apply_keepdim(find_extremum_index(x, reduction_axes.axes.front(), is_max));
  return reduction_axes.apply_keepdim(
      reshape(find_extremum_index(flatten_to_vector(x), 0, is_max), Shape(x.rank(), 1)));
}

template <bool is_max>
Results run_min_max_with_indices(Args& args) {
  return {apply_reduction(args, is_max ? Reduction::maximum : Reduction::minimum, args.get_first_tensor()),
          args.is_output_used(1) ? run_arg_min_max<is_max>(args).tensors.front() : Tensor()};
}

template <bool is_std, bool with_mean>
Results run_var_std(Args& args) {
  const Tensor x = args.get_first_tensor();
  const ReductionAxes reduction_axes(args, x);
  const Moments statistics = compute_moments(x, reduction_axes.axes);
  double count = 1;
  for (const int64_t axis : reduction_axes.axes) count *= static_cast<double>(x.size(axis));
  const double correction = args.get_float("correction", args.get_bool("unbiased", true) ? 1 : 0);
  const Tensor variance =
      reduction_axes.apply_keepdim(statistics.variance) * (count / std::max(count - correction, 0.0));
  const Tensor result = is_std ? apply(UnaryOp::sqrt, variance) : variance;
  return with_mean ? Results{result, reduction_axes.apply_keepdim(statistics.mean)} : Results(result);
}

Tensor compute_vector_norm(const Tensor& x, double p, const Shape& axes) {
  if (p == 0) return cast(sum(to_indicator(x), axes), x.type());
  if (std::isinf(p)) return reduce(p > 0 ? Reduction::maximum : Reduction::minimum, apply(UnaryOp::abs, x), axes);
  return p_norm(x, p, axes);
}

Results run_norm(Args& args) {
  const Tensor x = get_accumulation_input(args);
  const ReductionAxes reduction_axes(args, x);
  return reduction_axes.apply_keepdim(
      compute_vector_norm(x, args.get_float(args.get_parameter_name(1), 2), reduction_axes.axes));
}

Results run_logsumexp(Args& args) {
  const Tensor x = get_float_operand(args);
  const ReductionAxes reduction_axes(args, x);
  return reduction_axes.apply_keepdim(log_sum_exp(x, reduction_axes.axes));
}

Tensor compute_distances(const Tensor& rows, const Tensor& other_rows, double p) {
  if (rows.size(-2) == 0)
    return select(compute_vector_norm(unsqueeze(rows, -2) - unsqueeze(other_rows, -3), p, {-1}), -1, 0);
  std::vector<Tensor> parts;  // one row at a time, because the full difference tensor can take gigabytes
  parts.reserve(rows.size(-2));
  for (int64_t row = 0; row < rows.size(-2); ++row)
    parts.push_back(compute_vector_norm(rows.slice(-2, row, 1) - other_rows, p, {-1}));
  return concatenate(parts, -1).swap_axes(-1, -2);
}

Results run_cdist(Args& args) {
  args.ignore_argument("compute_mode", "selects between two equivalent algorithms");
  return compute_distances(args.get_tensor("x1"), args.get_tensor("x2"), args.get_float("p"));
}

Results run_pdist(Args& args) {
  const Tensor x = args.get_first_tensor();
  require_rank(x, 2, "the input");
  const Tensor pairs = nonzero(apply_triangular_mask(full({x.size(0), x.size(0)}, 1, DType::boolean), 1, true));
  return gather_slices(compute_distances(x, x, args.get_float("p")), pairs.swap_axes(0, 1), 0);
}

template <CumulativeOp function>
Results run_cumulative(Args& args) {
  const Tensor x = get_accumulation_input(args);
  const int64_t axis = args.get_int("dim");
  return x.rank() == 0 ? x : accumulate_along_axis(function, x, axis, false, false);
}

Results run_logcumsumexp(Args& args) {
  const Tensor x = get_float_operand(args);
  const int64_t axis = args.get_int("dim");
  const Tensor rows = copy_tensor(move_axis(ensure_at_least_1d(x), axis, -1));
  for (int64_t start = 0; start < rows.count(); start += rows.size(-1)) {
    double* row = rows.mutable_data<double>() + start;
    std::partial_sum(row, row + rows.size(-1), row, add_logarithms);
  }
  return reshape(move_axis(rows, -1, axis), x.shape());
}

Results run_diff(Args& args) {
  const DType type = args.get_promoted_type({"self", "prepend", "append"});
  const int64_t axis = args.get_int("dim");
  std::vector<Tensor> parts;
  for (const Args::Name name : {"prepend", "self", "append"}) {
    if (args.has_argument(name)) parts.push_back(args.get_tensor_as(name, type));
  }
  Tensor x = concatenate(parts, axis);
  for (int64_t order = args.get_int("n"); order > 0 && x.count() > 0; --order) {
    x = x.slice(axis, 1, x.size(axis) - 1) - x.slice(axis, 0, x.size(axis) - 1);
    if (type == DType::boolean) x = apply(UnaryOp::logical_not, equal(x, 0));
  }
  return x;
}

Results sort_along_dim(Args& args, std::optional<int64_t> count, bool is_descending) {
  const Tensor x = ensure_at_least_1d(args.get_first_tensor());
  const int64_t axis = args.get_int("dim");
  const Tensor indices = find_top_k_indices(x, axis, count.value_or(x.size(axis)), is_descending);
  if (args.get_first_tensor().rank() == 0) return {args.get_first_tensor(), reshape(indices, {})};
  return {gather_elements(x, indices, axis), indices};
}

Results run_topk(Args& args) {
  args.ignore_argument("sorted", "sorted output is valid for either value");
  return sort_along_dim(args, args.get_int("k"), args.get_bool("largest"));
}

Results run_sort(Args& args) {
  args.ignore_argument("stable", "this sort is always stable");
  return sort_along_dim(args, std::nullopt, args.get_bool("descending"));
}

Results run_argsort(Args& args) { return run_sort(args).tensors.back(); }

// Returns, for each element of `x`, the number of `test_elements` for which predicate(x, element) is true.
Tensor count_matches(BinaryOp predicate, const Tensor& x, const Tensor& test_elements) {
  return select(sum(to_indicator(apply(predicate, unsqueeze(x, -1), flatten_to_vector(test_elements))), {-1}), -1, 0);
}

// Counts the boundaries above each value, so that NaN falls in the last bucket.
Results run_bucketize(Args& args) {
  const DType type = args.get_promoted_type({"self", "boundaries"});
  const Tensor boundaries = args.get_tensor_as("boundaries", type);
  const Tensor higher_count = count_matches(args.get_bool("right") ? BinaryOp::less : BinaryOp::less_equal,
                                            args.get_tensor_as("self", type), boundaries);
  return cast(make_scalar_like(higher_count, static_cast<double>(boundaries.count())) - higher_count,
              args.get_bool("out_int32") ? DType::i32 : DType::i64);
}

Results run_isin(Args& args) {
  args.ignore_argument("assume_unique", "is only a performance hint");
  const Args::Name test_parameter = args.get_parameter_name(1);
  const Tensor x = args.get_tensor_as("elements", args.get_promoted_type({"elements", test_parameter}));
  const Tensor matches = args.is_number(test_parameter)
                             ? apply(BinaryOp::equal, x, get_comparison_operand(args, test_parameter, x, x.type()))
                             : count_matches(BinaryOp::equal, x, args.get_tensor_as(test_parameter, x.type()));
  return args.get_bool("invert") ? equal(matches, 0) : is_greater_than(matches, 0);
}

constexpr OperatorDefinition kReductionOperators[] = {
    {"sum", run_accumulating_reduction<Reduction::sum>, kReduction},
    {"mean", run_mean, kReduction},
    {"prod", run_accumulating_reduction<Reduction::product>},
    {"amax max", run_min_max<Reduction::maximum>},
    {"amin min", run_min_max<Reduction::minimum>},
    {"max.dim", run_min_max_with_indices<true>, kDiscontinuous},
    {"min.dim", run_min_max_with_indices<false>, kDiscontinuous},
    {"argmax", run_arg_min_max<true>, kDiscontinuous},
    {"argmin", run_arg_min_max<false>, kDiscontinuous},
    {"all", run_all_any<true>},
    {"any", run_all_any<false>},
    {"count_nonzero", run_count_nonzero, kDiscontinuous},
    {"var", run_var_std<false, false>, kReduction},
    {"std", run_var_std<true, false>, kReduction},
    {"var_mean", run_var_std<false, true>, kReduction},
    {"std_mean", run_var_std<true, true>, kReduction},
    {"norm linalg_vector_norm", run_norm, kReduction},
    {"logsumexp special_logsumexp", run_logsumexp, kReduction},
    {"cdist _cdist_forward", run_cdist, kReduction},
    {"pdist _pdist_forward", run_pdist, kReduction},
    {"cumsum", run_cumulative<CumulativeOp::sum>, kReduction},
    {"logcumsumexp", run_logcumsumexp, kReduction},
    {"cumprod", run_cumulative<CumulativeOp::product>},
    {"diff", run_diff},
    {"topk", run_topk, kDiscontinuous},
    {"sort", run_sort, kDiscontinuous},
    {"argsort", run_argsort, kDiscontinuous},
    {"bucketize", run_bucketize, kDiscontinuous},
    {"isin", run_isin, kDiscontinuous},
};

}  // namespace

std::span<const OperatorDefinition> get_reduction_operators() { return kReductionOperators; }

}  // namespace tensorblame::aten
