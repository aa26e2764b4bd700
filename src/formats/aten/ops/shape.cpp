// View, concatenation and view-scatter operators.
#include <limits>

#include "formats/aten/ops/common.h"
#include "kernels/indexing.h"
#include "kernels/shape_inference.h"

namespace tensorblame::aten {
namespace {

Results run_alias(Args& args) { return args.get_first_tensor(); }

Results run_view(Args& args) {
  return reshape_with_inferred_axis(args.get_first_tensor(), args.get_ints(args.get_parameter_name(1)));
}

Results run_view_as(Args& args) { return reshape(args.get_first_tensor(), args.get_tensor("other").shape()); }

Results run_flatten_axes(Args& args) {
  const Tensor x = ensure_at_least_1d(args.get_first_tensor());
  const int first_axis = normalise_axis(args.get_int("start_dim", 0), x.rank());
  const int last_axis = normalise_axis(args.get_int("end_dim", -1), x.rank());
  if (last_axis < first_axis) fail("start_dim={} must not be greater than end_dim={}", first_axis, last_axis);
  Shape shape = x.shape();
  shape[first_axis] = count_elements_in_axes(x, first_axis, last_axis + 1);
  shape.erase(shape.begin() + first_axis + 1, shape.begin() + last_axis + 1);
  return reshape(x, shape);
}

Results run_unflatten(Args& args) {
  Shape shape = args.get_first_tensor().shape();
  const Shape sizes = args.get_ints("sizes");
  shape.insert(shape.erase(shape.begin() + normalise_axis(args.get_int("dim"), args.get_first_tensor().rank())),
               sizes.begin(), sizes.end());
  return reshape_with_inferred_axis(args.get_first_tensor(), shape);
}

Results run_squeeze(Args& args) {
  const Tensor x = args.get_first_tensor();
  Shape axes = args.has_argument("dim") ? args.get_ints("dim") : make_axis_range(0, x.rank());
  std::erase_if(axes, [&](int64_t axis) { return x.rank() == 0 || x.size(axis) != 1; });
  return squeeze(x, axes);
}

Results run_unsqueeze(Args& args) { return unsqueeze(args.get_first_tensor(), args.get_int("dim")); }

Results run_permute(Args& args) { return args.get_first_tensor().permute(args.get_ints("dims")); }

Results run_transpose(Args& args) {
  const Shape axes{args.get_int(args.get_parameter_name(1)), args.get_int(args.get_parameter_name(2))};
  return args.get_first_tensor().rank() == 0 ? args.get_first_tensor()
                                             : args.get_first_tensor().swap_axes(axes[0], axes[1]);
}

Results reverse_axes(Args& args) {
  const Shape axes = make_axis_range(0, args.get_first_tensor().rank());
  return args.get_first_tensor().permute(Shape(axes.rbegin(), axes.rend()));
}

Results transpose_matrices(Args& args) {
  return args.get_first_tensor().rank() == 0 ? args.get_first_tensor() : args.get_first_tensor().swap_axes(-1, -2);
}

Results move_axes(Args& args) {
  const Tensor x = ensure_at_least_1d(args.get_first_tensor());
  const Shape source_axes = normalise_axes(args.get_ints("source"), x.rank());
  const Shape destination_axes = normalise_axes(args.get_ints("destination"), x.rank());
  if (source_axes.size() != destination_axes.size())
    fail("source {} and destination {} must have the same length", to_string(source_axes), to_string(destination_axes));
  Shape order = make_axis_range(0, x.rank());
  std::erase_if(order, [&](int64_t axis) { return std::ranges::count(source_axes, axis) > 0; });
  for (int64_t index = 0; index < x.rank(); ++index) {
    const auto it = std::ranges::find(destination_axes, index);
    if (it != destination_axes.end()) order.insert(order.begin() + index, source_axes[it - destination_axes.begin()]);
  }
  return args.get_first_tensor().rank() == 0 ? args.get_first_tensor() : x.permute(order);
}

Results run_expand(Args& args) {
  const Tensor x = args.get_first_tensor();
  Shape shape = args.has_argument("other") ? args.get_tensor("other").shape() : args.get_ints("size");
  for (int64_t axis = -1; axis >= -std::min<int64_t>(x.rank(), std::ssize(shape)); --axis) {
    if (shape.end()[axis] == -1) shape.end()[axis] = x.size(axis);
  }
  return x.broadcast_to(shape);
}

Results run_broadcast_tensors(Args& args) {
  std::vector<Tensor> tensors = get_tensor_list(args, "tensors");
  Shape shape;
  for (const Tensor& tensor : tensors) shape = broadcast_shapes(shape, tensor.shape());
  for (Tensor& tensor : tensors) tensor = tensor.broadcast_to(shape);
  return tensors;
}

Results run_meshgrid(Args& args) {
  std::vector<Tensor> grids = get_tensor_list(args, "tensors");
  const bool is_swapped =
      parse_enum_argument<bool>(args, "indexing", {{"ij", false}, {"xy", true}}) && grids.size() > 1;
  Shape shape;
  for (const Tensor& coordinates : grids) shape.push_back(coordinates.count());
  for (int axis = 0; axis < std::ssize(grids); ++axis) {
    grids[axis] = align_to_axis(grids[axis], axis, static_cast<int>(shape.size())).broadcast_to(shape);
    if (is_swapped) grids[axis] = grids[axis].swap_axes(0, 1);
  }
  return grids;
}

// Each of these functions returns a view, so it can also select the destination of a write.
using ViewFunction = Tensor (*)(Args&, const Tensor&);

int64_t wrap_negative_index(int64_t index, int64_t size) { return index < 0 ? index + size : index; }

Tensor get_select_view(Args& args, const Tensor& x) {
  const int64_t axis = args.get_int("dim");
  return select(x, axis, wrap_negative_index(args.get_int("index"), x.size(axis)));
}

Tensor get_slice_view(Args& args, const Tensor& x) {
  return slice(x, args.get_int("dim"), args.get_int("start", 0),
               args.get_int("end", std::numeric_limits<int64_t>::max()), args.get_int("step"));
}

Tensor get_narrow_view(Args& args, const Tensor& x) {
  const int64_t axis = args.get_int("dim");
  return x.slice(axis, wrap_negative_index(args.get_int("start"), x.size(axis)), args.get_int("length"));
}

Tensor get_diagonal_view(Args& args, const Tensor& x) {
  const Shape axes = normalise_axes(Shape{args.get_int("dim1"), args.get_int("dim2")}, x.rank());
  const int64_t offset = std::clamp(args.get_int("offset"), -x.size(axes[0]), x.size(axes[1]));
  const int64_t row = std::max<int64_t>(-offset, 0);
  const int64_t column = std::max<int64_t>(offset, 0);
  const int64_t length = std::min(x.size(axes[0]) - row, x.size(axes[1]) - column);
  const Tensor square = x.slice(axes[0], row, length).slice(axes[1], column, length);
  const Tensor transposed_view =
      move_axis(move_axis(square, std::max(axes[0], axes[1]), -1), std::min(axes[0], axes[1]), -1);
  Shape strides(transposed_view.strides().begin(), transposed_view.strides().end() - 1);
  strides.back() += transposed_view.strides().back();
  return transposed_view.as_strided({transposed_view.shape().begin(), transposed_view.shape().end() - 1}, strides,
                                    transposed_view.offset());
}

template <ViewFunction get_view>
Results run_view_read(Args& args) {
  return get_view(args, args.get_first_tensor());
}

template <ViewFunction get_view>
Results run_view_scatter(Args& args) {
  const Tensor result = copy_tensor(args.get_first_tensor());
  copy_into(get_view(args, result), args.get_tensor_as("src", result.type()));
  return result;
}

template <ViewFunction get_view>
Results run_view_backward(Args& args) {
  const Tensor result = copy_tensor(full(args.get_ints("input_sizes"), 0, args.get_first_tensor().type()));
  copy_into(get_view(args, result), args.get_first_tensor());
  return result;
}

Results run_unfold(Args& args) {
  const Tensor x = ensure_at_least_1d(args.get_first_tensor());
  const int axis = normalise_axis(args.get_int("dimension"), x.rank());
  WindowAxis window{.size = args.get_ints("size", 1, 1, 0).front(), .stride = args.get_ints("step", 1, 1, 0).front()};
  infer_output_size(window, x.size(axis), AutoPad::valid, false);
  const Tensor starts = unsqueeze(iota(window.output_size), 1) * static_cast<double>(window.stride);
  const Tensor windows = move_axis(gather(x, starts + iota(window.size), axis), axis + 1, -1);
  return args.get_first_tensor().rank() == 0 ? flatten_to_vector(windows) : windows;
}

// The reader verifies that PyTorch also stores the input in row-major order.
Results run_as_strided(Args& args) {
  const Shape shape = args.get_ints("size");
  const Shape strides = args.get_ints("stride");
  if (shape.size() != strides.size())
    fail("stride {} and size {} must have the same length", to_string(strides), to_string(shape));
  const auto rank = static_cast<int>(shape.size());
  Tensor indices = Tensor::from_ints(Shape{args.get_int("storage_offset", 0)}, {});
  for (int axis = 0; axis < rank; ++axis)
    indices = indices + align_to_axis(iota(shape[axis]) * make_int_vector(Shape{strides[axis]}), axis, rank);
  return gather(flatten_to_vector(args.get_first_tensor()), indices, 0);
}

Results resize_storage(Args& args) {
  const Shape shape = args.get_ints("size");
  if (get_element_count(shape) > args.get_first_tensor().count())
    fail<Unsupported>("resizing to the larger shape {} would add uninitialised elements", to_string(shape));
  return reshape(flatten_to_vector(args.get_first_tensor()).slice(0, 0, get_element_count(shape)), shape);
}

int64_t validate_part_count(int64_t count) {
  constexpr int64_t kMaxPartCount = int64_t{1} << 20;
  if (count < 1 || count > kMaxPartCount)
    fail("the number of parts must be between 1 and {}, got {}", kMaxPartCount, count);
  return count;
}

std::vector<Tensor> split_into_chunks(const Tensor& x, int64_t axis, int64_t chunk_size) {
  const int64_t size = x.size(axis);
  if (size == 0) return {x};
  if (chunk_size < 1) fail("split_size must be positive, got {}", chunk_size);
  Shape sizes(validate_part_count((size - 1) / chunk_size + 1), chunk_size);
  sizes.back() = (size - 1) % chunk_size + 1;
  return split(x, axis, sizes);
}

Results run_split(Args& args) {
  return split_into_chunks(args.get_first_tensor(), args.get_int("dim"), args.get_int("split_size"));
}

Results run_split_with_sizes(Args& args) {
  return split(args.get_first_tensor(), args.get_int("dim"), args.get_ints(args.get_parameter_name(1)));
}

Results run_chunk(Args& args) {
  const int64_t axis = args.get_int("dim");
  const int64_t chunk_count = validate_part_count(args.get_int("chunks"));
  if (args.get_first_tensor().size(axis) == 0) return std::vector(chunk_count, args.get_first_tensor());
  return split_into_chunks(args.get_first_tensor(), axis,
                           (args.get_first_tensor().size(axis) + chunk_count - 1) / chunk_count);
}

Results run_tensor_split(Args& args) {
  const Tensor x = args.get_first_tensor();
  const int64_t axis = args.get_int("dim");
  const int64_t size = x.size(axis);
  Shape ends = args.get_ints("indices");
  const int64_t section_count = validate_part_count(args.get_int("sections", 1));
  for (int64_t section = 1; section < section_count; ++section)
    ends.push_back(section * (size / section_count) + std::min(section, size % section_count));
  ends.push_back(size);
  std::vector<Tensor> parts;
  for (int64_t start = 0; const int64_t end : ends) parts.push_back(slice(x, axis, std::exchange(start, end), end, 1));
  return parts;
}

Results run_unbind(Args& args) {
  const int64_t axis = args.get_int("dim");
  std::vector<Tensor> parts = split_into_chunks(args.get_first_tensor(), axis, 1);
  for (Tensor& part : parts) part = select(part, axis, 0);
  return parts;
}

std::vector<Tensor> get_promoted_tensors(Args& args) {
  std::vector<Tensor> parts = get_tensor_list(args, "tensors");
  const DType type = args.get_promoted_type({"tensors"});
  for (Tensor& part : parts) part = args.convert_tensor(part, type);
  return parts;
}

Results run_cat(Args& args) {
  std::vector<Tensor> parts = get_promoted_tensors(args);
  const Tensor first_part = parts.front();
  const int64_t axis = args.get_int("dim");
  std::erase_if(parts,
                [](const Tensor& part) { return part.shape() == Shape{0}; });  // PyTorch skips tensors of shape [0]
  return parts.empty() ? first_part : concatenate(parts, axis);
}

Results run_stack(Args& args) { return stack(get_promoted_tensors(args), args.get_int("dim")); }

Results run_hstack(Args& args) {
  std::vector<Tensor> parts = get_promoted_tensors(args);
  for (Tensor& part : parts) part = ensure_at_least_1d(part);
  return concatenate(parts, parts.front().rank() == 1 ? 0 : 1);
}

Results run_vstack(Args& args) {
  std::vector<Tensor> parts = get_promoted_tensors(args);
  for (Tensor& part : parts) part = part.rank() < 2 ? reshape(part, {1, part.count()}) : part;
  return concatenate(parts, 0);
}

Results run_repeat(Args& args) {
  const Tensor x = args.get_first_tensor();
  Shape repeats = args.get_ints(args.get_parameter_name(1));
  if (std::ssize(repeats) < x.rank()) repeats.insert(repeats.begin(), x.rank() - repeats.size(), 1);
  return tile(unsqueeze(x, make_axis_range(0, std::ssize(repeats) - x.rank())), repeats);
}

Results run_flip(Args& args) {
  Tensor x = ensure_at_least_1d(args.get_first_tensor());
  for (const int64_t axis : args.get_ints("dims")) x = flip(x, axis);
  return reshape(x, args.get_first_tensor().shape());
}

Tensor roll_axis(const Tensor& x, int64_t axis, int64_t shift) {
  if (x.count() == 0) return x;
  const int64_t size = x.size(axis);
  shift = wrap_negative_index(shift % size, size);
  return concatenate({x.slice(axis, size - shift, shift), x.slice(axis, 0, size - shift)}, axis);
}

template <bool is_inverse>
Results run_fftshift(Args& args) {
  Tensor x = args.get_first_tensor();
  for (const int64_t axis : args.has_argument("dim") ? args.get_ints("dim") : make_axis_range(0, x.rank()))
    x = roll_axis(x, axis, (is_inverse ? -1 : 1) * (x.size(axis) / 2));
  return x;
}

Results run_roll(Args& args) {
  const Shape shifts = args.get_ints("shifts");
  Shape axes = args.get_ints("dims");
  Tensor x = axes.empty() ? flatten_to_vector(args.get_first_tensor()) : args.get_first_tensor();
  if (axes.empty()) axes = {0};
  if (shifts.size() != axes.size())
    fail("shifts {} and dims {} must have the same length", to_string(shifts), to_string(axes));
  for (size_t index = 0; index < axes.size(); ++index) x = roll_axis(x, axes[index], shifts[index]);
  return reshape(x, args.get_first_tensor().shape());
}

template <bool is_upper>
Results run_triu_tril(Args& args) {
  return apply_triangular_mask(args.get_first_tensor(), args.get_int("diagonal"), is_upper);
}

constexpr OperatorDefinition kShapeOperators[] = {
    {"alias alias_copy clone contiguous detach detach_copy lift_fresh_copy", run_alias, kAlias | kDataMovement},
    {"view view_copy _unsafe_view reshape", run_view, kAlias | kDataMovement},
    {"view_as reshape_as", run_view_as, kAlias | kDataMovement},
    {"flatten ravel", run_flatten_axes, kAlias | kDataMovement},
    {"unflatten", run_unflatten, kAlias | kDataMovement},
    {"squeeze squeeze_copy", run_squeeze, kAlias | kDataMovement},
    {"unsqueeze unsqueeze_copy", run_unsqueeze, kAlias | kDataMovement},
    {"permute permute_copy", run_permute, kDataMovement},
    {"transpose transpose_copy swapaxes swapdims", run_transpose, kDataMovement},
    {"t t_copy numpy_T", reverse_axes, kDataMovement},
    {"mT mH adjoint", transpose_matrices, kDataMovement},
    {"movedim moveaxis", move_axes, kDataMovement},
    {"expand expand_copy expand_as broadcast_to", run_expand, kDataMovement},
    {"broadcast_tensors", run_broadcast_tensors, kDataMovement},
    {"meshgrid", run_meshgrid, kDataMovement},
    {"select select_copy", run_view_read<get_select_view>, kDataMovement},
    {"slice slice_copy", run_view_read<get_slice_view>, kDataMovement},
    {"narrow narrow_copy", run_view_read<get_narrow_view>, kDataMovement},
    {"diagonal diagonal_copy", run_view_read<get_diagonal_view>, kDataMovement},
    {"select_scatter", run_view_scatter<get_select_view>, kDataMovement},
    {"slice_scatter", run_view_scatter<get_slice_view>, kDataMovement},
    {"diagonal_scatter", run_view_scatter<get_diagonal_view>, kDataMovement},
    {"select_backward", run_view_backward<get_select_view>, kDataMovement},
    {"slice_backward", run_view_backward<get_slice_view>, kDataMovement},
    {"unfold unfold_copy", run_unfold, kDataMovement},
    {"as_strided", run_as_strided, kDataMovement},
    {"resize", resize_storage, kDataMovement},
    {"split split_copy unsafe_split", run_split, kDataMovement},
    {"split.sizes split_with_sizes split_with_sizes_copy", run_split_with_sizes, kDataMovement},
    {"chunk unsafe_chunk", run_chunk, kDataMovement},
    {"tensor_split", run_tensor_split, kDataMovement},
    {"unbind unbind_copy", run_unbind, kDataMovement},
    {"cat concat concatenate", run_cat, kDataMovement},
    {"stack", run_stack, kDataMovement},
    {"hstack", run_hstack, kDataMovement},
    {"vstack row_stack", run_vstack, kDataMovement},
    {"repeat tile", run_repeat, kDataMovement},
    {"flip", run_flip, kDataMovement},
    {"roll", run_roll, kDataMovement},
    {"fft_fftshift", run_fftshift<false>, kDataMovement},
    {"fft_ifftshift", run_fftshift<true>, kDataMovement},
    {"triu", run_triu_tril<true>, kDataMovement},
    {"tril", run_triu_tril<false>, kDataMovement},
};

}  // namespace

std::span<const OperatorDefinition> get_shape_operators() { return kShapeOperators; }

}  // namespace tensorblame::aten
