#include "kernels/indexing.h"

#include "formats/aten/ops/common.h"

namespace tensorblame::aten {
namespace {

Results run_embedding(Args& args) {
  args.ignore_argument("padding_idx", "only affects the gradient");
  args.ignore_argument("scale_grad_by_freq", "only affects the gradient");
  return gather(args.get_tensor("weight"), args.get_tensor("indices"), 0);
}

// table[rows[i]] += updates[i]
Tensor scatter_rows(const Tensor& table, const Tensor& rows, const Tensor& updates,
                    ScatterReduction update_mode = ScatterReduction::add) {
  return scatter_slices(table, unsqueeze(rows, 1), updates, update_mode);
}

Results run_embedding_backward(Args& args) {
  const Tensor rows = flatten_to_vector(args.get_tensor("indices"));
  const int64_t count = args.get_int("num_weights");
  Tensor terms = mask_to_zero(unsqueeze(equal(rows, args.get_float("padding_idx")), 1),
                              reshape(args.get_first_tensor(), {rows.count(), args.get_first_tensor().size(-1)}));
  if (args.get_bool("scale_grad_by_freq")) {
    const Tensor frequencies = scatter_rows(full({count}, 0, DType::i64), rows, full(rows.shape(), 1, DType::i64));
    terms = terms / unsqueeze(gather(frequencies, rows, 0), 1);
  }
  return scatter_rows(full({count, terms.size(1)}, 0, terms.type()), rows, terms);
}

// Returns only the first result. The other results are used only by the backward pass and are device-dependent.
Results run_embedding_bag(Args& args) {
  args.ignore_argument("scale_grad_by_freq", "only affects the gradient");
  const Tensor table = args.get_first_tensor();
  const Tensor rows = flatten_to_vector(args.get_tensor("indices"));
  Tensor embeddings = gather(table, rows, 0);
  if (args.has_argument("per_sample_weights"))
    embeddings = embeddings * unsqueeze(args.get_tensor("per_sample_weights"), 1);
  Shape ends = to_ints(args.get_tensor("offsets"));
  if (!args.get_bool("include_last_offset")) ends.push_back(rows.count());
  const int64_t mode = args.get_int("mode");
  const Reduction reduction = mode == 0 ? Reduction::sum : mode == 1 ? Reduction::mean : Reduction::maximum;
  const Tensor is_not_padding = apply(UnaryOp::logical_not, equal(rows, args.get_float("padding_idx", -1)));
  std::vector<Tensor> bags;
  for (size_t bag = 1; bag < ends.size(); ++bag) {
    const auto slice_bag = [&](const Tensor& x) { return slice(x, 0, ends[bag - 1], ends[bag], 1); };
    const Tensor bag_rows = gather(slice_bag(embeddings), flatten_to_vector(nonzero(slice_bag(is_not_padding))), 0);
    bags.push_back(reduce(bag_rows.size(0) == 0 ? Reduction::sum : reduction, bag_rows, Shape{0}));
  }
  return concatenate(bags, 0);
}

Results run_index_select(Args& args) {
  return gather(args.get_first_tensor(), flatten_to_vector(args.get_tensor("index")), args.get_int("dim"));
}

Results run_gather(Args& args) {
  return gather_elements(args.get_first_tensor(), args.get_tensor("index"), args.get_int("dim"));
}

Results run_take_along_dim(Args& args) {
  const Tensor x = args.get_first_tensor();
  const Tensor indices = args.get_tensor("indices");
  if (!args.has_argument("dim")) return gather(flatten_to_vector(x), flatten_to_vector(indices), 0);
  require_rank(indices, x.rank(), "the indices");
  const int axis = normalise_axis(args.get_int("dim"), x.rank());
  const auto broadcast_except_axis = [&](const Tensor& tensor, Shape other_shape) {
    other_shape[axis] = 1;
    return tensor.broadcast_to(broadcast_shapes(tensor.shape(), other_shape));
  };
  return gather_elements(broadcast_except_axis(x, indices.shape()), broadcast_except_axis(indices, x.shape()), axis);
}

// NumPy's advanced indexing. The indexed axes are permuted to the front, as the gather and scatter kernels require.
struct AdvancedIndex {
  AdvancedIndex(const Tensor& x, const std::vector<Tensor>& indices) {
    std::vector<Tensor> columns;
    int64_t axis = 0;
    for (const Tensor& index : indices) {
      const bool is_mask = index && (index.type() == DType::boolean || index.type() == DType::u8);
      if (is_mask && index.rank() == 0) fail<Unsupported>("a rank-0 mask is not supported");
      const Tensor coordinates = is_mask ? nonzero(index) : Tensor();
      for (int mask_axis = 0; mask_axis < (is_mask ? index.rank() : 1); ++mask_axis, ++axis) {
        if (!index) continue;
        columns.push_back(is_mask ? select(coordinates, 0, mask_axis) : index);
        order.push_back(axis);
        shape = broadcast_shapes(shape, columns.back().shape());
      }
    }
    if (columns.empty()) fail<Unsupported>("indexing without an index tensor is not supported");
    if (axis > x.rank()) fail("too many indices ({}) for a tensor of shape {}", axis, to_string(x.shape()));
    for (Tensor& column : columns) column = column.broadcast_to(shape);
    positions = stack(columns, -1);
    // Adjacent indexed axes retain their position in the result.
    const int64_t leading_rank = order.back() - order.front() + 1 == std::ssize(order) ? order.front() : 0;
    const auto index_rank = std::ssize(shape);
    for (int64_t other_axis = 0; other_axis < x.rank(); ++other_axis) {
      if (std::ranges::count(order, other_axis) > 0) continue;
      order.push_back(other_axis);
      shape.push_back(x.size(other_axis));
    }
    result_order = make_axis_range(0, std::ssize(shape));
    std::rotate(result_order.begin(), result_order.begin() + index_rank,
                result_order.begin() + index_rank + leading_rank);
  }

  Shape order;         // permutation of the axes of `x`
  Tensor positions;    // coordinates in the leading axes of `order`
  Shape shape;         // shape of the selected elements
  Shape result_order;  // permutation from `shape` to the result shape
};

Shape invert_axis_order(const Shape& order) {
  Shape inverse_order(order.size());
  for (int64_t index = 0; index < std::ssize(order); ++index) inverse_order[order[index]] = index;
  return inverse_order;
}

Results run_index(Args& args) {
  const AdvancedIndex advanced_index(args.get_first_tensor(), args.get_tensors("indices"));
  return gather_slices(args.get_first_tensor().permute(advanced_index.order), advanced_index.positions, 0)
      .permute(advanced_index.result_order);
}

Tensor put_values(const Tensor& x, const std::vector<Tensor>& indices, Tensor values, ScatterReduction update_mode) {
  const AdvancedIndex advanced_index(x, indices);
  Shape shape;
  for (const int64_t axis : advanced_index.result_order) shape.push_back(advanced_index.shape[axis]);
  while (values.rank() > std::ssize(shape)) values = squeeze(values, Shape{0});
  const Tensor updates = values.broadcast_to(shape).permute(invert_axis_order(advanced_index.result_order));
  return scatter_slices(x.permute(advanced_index.order), advanced_index.positions, updates, update_mode)
      .permute(invert_axis_order(advanced_index.order));
}

ScatterReduction get_update_mode(Args& args) {
  return args.get_bool("accumulate") ? ScatterReduction::add : ScatterReduction::replace;
}

Results run_index_put(Args& args) {
  return put_values(args.get_first_tensor(), args.get_tensors("indices"),
                    args.get_tensor_as("values", args.get_first_tensor().type()), get_update_mode(args));
}

Results run_put(Args& args) {
  const Tensor x = args.get_first_tensor();
  return reshape(put_values(flatten_to_vector(x), {flatten_to_vector(args.get_tensor("index"))},
                            flatten_to_vector(args.get_tensor("source")), get_update_mode(args)),
                 x.shape());
}

template <ScatterReduction update_mode>
Results run_index_update(Args& args) {
  const Tensor x = args.get_first_tensor();
  std::vector<Tensor> indices(normalise_axis(args.get_int("dim"), x.rank()) + 1);
  indices.back() = flatten_to_vector(args.get_tensor("index"));
  const Tensor values = args.get_tensor_as(args.get_parameter_name(3), x.type());
  return put_values(x, indices, args.has_argument("alpha") ? values * args.get_float("alpha") : values, update_mode);
}

// Scatters `source` into `x`. `source` is cropped to the shape of the "index" argument.
Tensor scatter_source(Args& args, const Tensor& x, const Tensor& source, ScatterReduction update_mode) {
  const Tensor indices = args.get_tensor("index");
  Tensor updates = source.rank() == 0 ? source.broadcast_to(indices.shape()) : source;
  for (int axis = 0; axis < indices.rank(); ++axis) updates = updates.slice(axis, 0, indices.size(axis));
  return scatter_elements(x, indices, updates, args.get_int("dim"), update_mode);
}

Results run_scatter(Args& args) {
  const auto update_mode = parse_enum_argument<ScatterReduction>(
      args, "reduce",
      {{"", ScatterReduction::replace}, {"add", ScatterReduction::add}, {"multiply", ScatterReduction::multiply}});
  return scatter_source(args, args.get_first_tensor(),
                        args.get_tensor_as(args.get_parameter_name(3), args.get_first_tensor().type()), update_mode);
}

Results run_scatter_add(Args& args) {
  return scatter_source(args, args.get_first_tensor(), args.get_tensor("src"), ScatterReduction::add);
}

Results run_scatter_reduce(Args& args) {
  const auto update_mode = parse_enum_argument<ScatterReduction>(args, "reduce",
                                                                 {{"sum", ScatterReduction::add},
                                                                  {"prod", ScatterReduction::multiply},
                                                                  {"mean", ScatterReduction::mean},
                                                                  {"amin", ScatterReduction::minimum},
                                                                  {"amax", ScatterReduction::maximum}});
  const Tensor x = args.get_first_tensor();
  const Tensor source = args.get_tensor("src");
  if (args.get_bool("include_self")) return scatter_source(args, x, source, update_mode);
  // Initialise each updated element with a value that does not affect the reduction.
  const bool is_min_or_max = update_mode == ScatterReduction::minimum || update_mode == ScatterReduction::maximum;
  const Tensor initial = scatter_source(
      args, x, is_min_or_max ? source : make_scalar_like(x, update_mode == ScatterReduction::multiply ? 1 : 0),
      ScatterReduction::replace);
  if (update_mode != ScatterReduction::mean) return scatter_source(args, initial, source, update_mode);
  const Tensor sums = scatter_source(args, initial, source, ScatterReduction::add);
  const Tensor counts =
      apply(BinaryOp::maximum,
            scatter_source(args, full(x.shape(), 0, DType::i64), Tensor::scalar(1, DType::i64), ScatterReduction::add),
            Tensor::scalar(1, DType::i64));
  return is_float(x.type()) ? sums / counts : compute_floor_quotient(sums, counts);
}

Tensor get_mask_indices(Args& args, const Shape& shape) {
  return flatten_to_vector(nonzero(flatten_to_vector(args.get_tensor("mask").broadcast_to(shape))));
}

Tensor broadcast_to_mask(Args& args) {
  return args.get_first_tensor().broadcast_to(
      broadcast_shapes(args.get_first_tensor().shape(), args.get_tensor("mask").shape()));
}

Results run_masked_select(Args& args) {
  const Tensor x = broadcast_to_mask(args);
  return gather(flatten_to_vector(x), get_mask_indices(args, x.shape()), 0);
}

Results run_masked_scatter(Args& args) {
  const Tensor x = broadcast_to_mask(args);
  const Tensor indices = get_mask_indices(args, x.shape());
  return reshape(scatter_rows(flatten_to_vector(x), indices,
                              flatten_to_vector(args.get_tensor("source")).slice(0, 0, indices.count()),
                              ScatterReduction::replace),
                 x.shape());
}

Results run_nonzero(Args& args) { return nonzero(args.get_first_tensor()).swap_axes(0, 1); }

Results run_nonzero_numpy(Args& args) {
  const Tensor coordinates = nonzero(args.get_first_tensor());
  std::vector<Tensor> rows;
  rows.reserve(coordinates.size(0));
  for (int64_t axis = 0; axis < coordinates.size(0); ++axis) rows.push_back(select(coordinates, 0, axis));
  return rows;
}

Results run_one_hot(Args& args) {
  const Tensor x = args.get_first_tensor();
  const int64_t class_count = args.get_int("num_classes");
  return cast(one_hot(x, class_count == -1 ? to_int(reduce_all(Reduction::maximum, x) + 1) : class_count, -1),
              DType::i64);
}

Results run_bincount(Args& args) {
  const Tensor x = args.get_first_tensor();
  const int64_t bin_count =
      std::max(args.get_int("minlength"), x.count() == 0 ? 0 : to_int(reduce_all(Reduction::maximum, x) + 1));
  const Tensor weights = args.has_argument("weights") ? args.get_tensor("weights") : full(x.shape(), 1, DType::i64);
  const DType type = !args.has_argument("weights") || weights.type() == DType::f32 ? weights.type() : DType::f64;
  return scatter_rows(full({bin_count}, 0, type), x, weights);
}

Results run_histc(Args& args) {
  const Tensor x = cast(flatten_to_vector(args.get_first_tensor()), DType::f64);
  const int64_t bin_count = args.get_int("bins");
  double low = args.get_float("min");
  double high = args.get_float("max");
  if (low == high && x.count() > 0) {
    low = to_float(reduce_all(Reduction::minimum, x));
    high = to_float(reduce_all(Reduction::maximum, x));
  }
  if (low == high) {
    --low;
    ++high;
  }
  const Tensor in_range_values =
      gather(x, flatten_to_vector(nonzero(apply(BinaryOp::equal, x, clamp(x, low, high)))), 0);
  const auto count = static_cast<double>(bin_count);
  const Tensor indices = cast(clamp((in_range_values - low) * count / (high - low), 0, count - 1), DType::i64);
  return scatter_rows(full({bin_count}, 0, args.get_first_tensor().type()), indices,
                      full(indices.shape(), 1, args.get_first_tensor().type()));
}

// Returns the indices 0 to `count` - 1, with index i repeated `repeats[i]` times.
Tensor repeat_indices(Args& args, int64_t count) {
  args.ignore_argument("output_size", "is only a performance hint");
  const Shape repeats = to_ints(flatten_to_vector(args.get_tensor("repeats")).broadcast_to({count}));
  int64_t total = 0;
  for (const int64_t repeat_count : repeats) total += get_element_count(Shape{repeat_count});
  Tensor result = Tensor::allocate(DType::i64, {total});
  auto* cursor = result.mutable_data<int64_t>();
  for (int64_t source = 0; source < count; ++source) cursor = std::fill_n(cursor, repeats[source], source);
  return result;
}

Results run_repeat_interleave(Args& args) {
  if (!args.has_parameter("self"))
    return cast(repeat_indices(args, args.get_first_tensor().count()), args.get_first_tensor().type());
  const Tensor x = args.has_argument("dim") ? args.get_first_tensor() : flatten_to_vector(args.get_first_tensor());
  const int64_t axis = args.get_int("dim", 0);
  return gather(x, repeat_indices(args, x.size(axis)), axis);
}

constexpr OperatorDefinition kIndexingOperators[] = {
    {"embedding", run_embedding, kDataMovement | kGather},
    {"embedding_dense_backward", run_embedding_backward, kReduction},
    {"embedding_bag _embedding_bag _embedding_bag_forward_only", run_embedding_bag, kGather},
    {"index_select", run_index_select, kDataMovement | kGather},
    {"gather", run_gather, kDataMovement | kGather},
    {"take_along_dim", run_take_along_dim, kDataMovement},
    {"index _unsafe_index", run_index, kDataMovement | kGather},
    {"index_put _unsafe_index_put", run_index_put},
    {"put", run_put},
    {"index_copy index_fill", run_index_update<ScatterReduction::replace>, kDataMovement},
    {"index_add", run_index_update<ScatterReduction::add>},
    {"scatter", run_scatter},
    {"scatter_add", run_scatter_add},
    {"scatter_reduce", run_scatter_reduce},
    {"masked_select", run_masked_select, kDataMovement},
    {"masked_scatter", run_masked_scatter, kDataMovement},
    {"nonzero", run_nonzero, kDiscontinuous},
    {"nonzero_numpy where.default", run_nonzero_numpy, kDiscontinuous},
    {"one_hot", run_one_hot},
    {"bincount", run_bincount},
    {"histc", run_histc, kDiscontinuous},
    {"repeat_interleave", run_repeat_interleave, kDataMovement},
};

}  // namespace

std::span<const OperatorDefinition> get_indexing_operators() { return kIndexingOperators; }

}  // namespace tensorblame::aten
