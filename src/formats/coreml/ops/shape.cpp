#include <algorithm>

#include "formats/coreml/ops/common.h"
#include "formats/coreml/ops/tables.h"
#include "formats/slicing.h"
#include "kernels/convert.h"
#include "kernels/indexing.h"
#include "kernels/shape_inference.h"
#include "kernels/tensor_manipulation.h"

namespace tensorblame::coreml {
namespace {

void run_shape(OperatorContext& context) {
  context.set_output(make_int_vector(context.input(0).shape()).with_type(DType::i32));
}

// A zero in the target shape copies the input dimension at the same offset from the last axis.
void run_reshape(OperatorContext& context) {
  const Tensor& x = context.input(0);
  Shape shape = to_ints(context.input(1));
  for (int64_t offset_from_end = 1; offset_from_end <= std::ssize(shape); ++offset_from_end) {
    int64_t& size = shape[shape.size() - offset_from_end];
    if (size == 0) size = offset_from_end <= x.rank() ? x.size(-offset_from_end) : 1;
  }
  context.set_output(reshape_with_inferred_axis(x, shape));
}

// Reshapes input 0 to the concatenated shape slices of the other inputs.
void reshape_like(OperatorContext& context) {
  const int reference_count = context.input_count() - 1;
  const auto read_list_attribute = [&](std::string_view name) {
    Shape values =
        reference_count == 1 ? Shape{context.get_attribute<int64_t>(name)} : context.get_attribute<Shape>(name);
    if (std::ssize(values) != reference_count)
      fail("{} must have {} elements, got {}", name, reference_count, to_string(values));
    return values;
  };
  const Shape begins = read_list_attribute("begins");
  const Shape ends = read_list_attribute("ends");
  const Shape end_masks = read_list_attribute("end_masks");
  Shape shape;
  for (int index = 0; index < reference_count; ++index) {
    const Tensor sizes = make_int_vector(context.input(index + 1).shape());
    const int64_t end = end_masks[index] != 0 ? sizes.count() : ends[index];
    for (const int64_t size : to_ints(slice(sizes, 0, begins[index], end, 1))) shape.push_back(size);
  }
  context.set_output(reshape(context.input(0), shape));
}

void squeeze_axes(OperatorContext& context) {
  const Tensor& x = context.input(0);
  Shape axes = get_axes_or_all(context);
  std::erase_if(axes, [&](int64_t axis) { return x.size(axis) != 1; });
  context.set_output(squeeze(x, axes));
}

void expand_axes(OperatorContext& context) {
  context.set_output(unsqueeze(context.input(0), context.get_attribute<Shape>("axes")));
}

void transpose(OperatorContext& context) {
  context.set_output(
      context.input(0).permute(normalise_axes(context.get_attribute<Shape>("perm"), context.input(0).rank())));
}

void reverse_axes(OperatorContext& context) {
  Tensor x = context.input(0);
  for (const int64_t axis : get_axes_or_all(context)) x = flip(x, axis);
  context.set_output(x);
}

// Returns the view of `x` defined by the begin and end inputs (from `begin_input_index`), the stride and the masks.
Tensor make_slice_view(OperatorContext& context, Tensor x, int begin_input_index) {
  const auto read_list_attribute = [&](std::string_view name, int64_t default_value) {
    return validate_one_per_axis(context.get_attribute<Shape>(name, Shape(x.rank(), default_value)), x, name);
  };
  const Shape begin = validate_one_per_axis(to_ints(context.input(begin_input_index)), x, "begin");
  const Shape end = validate_one_per_axis(to_ints(context.input(begin_input_index + 1)), x, "end");
  const Shape stride = read_list_attribute("stride", 1);
  const Shape begin_mask = read_list_attribute("begin_mask", 0);
  const Shape end_mask = read_list_attribute("end_mask", 0);
  const Shape squeeze_mask = read_list_attribute("squeeze_mask", 0);
  for (int axis = x.rank() - 1; axis >= 0; --axis) {
    const int64_t unbounded_end = stride[axis] > 0 ? kMaxElements + 1 : -kMaxElements - 1;
    if (squeeze_mask[axis] != 0) {
      const int64_t index = begin_mask[axis] != 0 ? 0 : begin[axis];
      x = select(x, axis, index < 0 ? index + x.size(axis) : index);
    } else {
      x = slice(x, axis, begin_mask[axis] != 0 ? -unbounded_end : begin[axis],
                end_mask[axis] != 0 ? unbounded_end : end[axis], stride[axis]);
    }
  }
  return x;
}

void slice_by_index(OperatorContext& context) { context.set_output(make_slice_view(context, context.input(0), 1)); }

void update_slice(OperatorContext& context) {
  const Tensor result = copy_tensor(context.input(0));
  copy_into(make_slice_view(context, result, 2), context.input(1));
  context.set_output(result);
}

void slice_by_size(OperatorContext& context) {
  context.set_output(slice_by_sizes(context.input(0), to_ints(context.input(1)), to_ints(context.input(2))));
}

void split_axis(OperatorContext& context) {
  const Tensor& x = context.input(0);
  const auto axis = context.get_attribute<int64_t>("axis");
  const int64_t split_count = read_int_attribute(context, "num_splits", context.output_count());
  validate_window_attribute("num_splits", {split_count}, 1, 1);
  split_to_outputs(
      context, axis,
      context.has_input(1) ? to_ints(context.input(1)) : Shape(split_count, divide_evenly(x.size(axis), split_count)));
}

void concat(OperatorContext& context) {
  std::vector<Tensor> inputs = get_all_inputs(context);
  for (Tensor& input : inputs) {
    if (input.rank() == 0) input = unsqueeze(input, 0);
  }
  const int axis = normalise_axis(context.get_attribute<int64_t>("axis"), inputs[0].rank());
  if (!context.get_bool_attribute("interleave")) return context.set_output(concatenate(inputs, axis));
  Shape shape = inputs[0].shape();
  shape[axis] *= std::ssize(inputs);
  context.set_output(reshape(stack(inputs, axis + 1), shape));
}

void run_stack(OperatorContext& context) {
  context.set_output(stack(get_all_inputs(context), context.get_attribute<int64_t>("axis")));
}

void pad_last_axes(OperatorContext& context) {
  const Tensor& x = context.input(0);
  const auto mode = read_enum_attribute<Padding>(
      context, "mode", {{"constant", Padding::constant}, {"reflect", Padding::reflect}, {"replicate", Padding::edge}});
  const Shape pads = to_ints(context.input(1));
  const int64_t padded_axis_count = divide_evenly(std::ssize(pads), 2);
  if (padded_axis_count > x.rank())
    fail("pad {} has too many elements for an input of rank {}", to_string(pads), x.rank());
  Shape pads_begin(x.rank() - padded_axis_count);
  Shape pads_end(x.rank() - padded_axis_count);
  for (int64_t index = 0; index < padded_axis_count; ++index) {
    pads_begin.push_back(pads[2 * index]);
    pads_end.push_back(pads[2 * index + 1]);
  }
  context.set_output(pad(x, pads_begin, pads_end, mode, context.optional_input(2)));
}

void crop(OperatorContext& context) {
  Tensor x = context.input(0);
  for (const auto& [axis, name] : {std::pair(-2, "crop_height"), std::pair(-1, "crop_width")}) {
    const auto pads = context.get_attribute<Shape>(name);
    validate_window_attribute(name, pads, 2, 0);
    x = x.slice(axis, pads[0], x.size(axis) - pads[0] - pads[1]);
  }
  context.set_output(x);
}

void run_band_part(OperatorContext& context) {
  Tensor x = context.input(0);
  if (const int64_t lower = read_int_attribute(context, "lower", -1); lower >= 0)
    x = apply_triangular_mask(x, -lower, true);
  if (const int64_t upper = read_int_attribute(context, "upper", -1); upper >= 0)
    x = apply_triangular_mask(x, upper, false);
  context.set_output(x);
}

template <Tensor (*function)(const Tensor&, int64_t, bool)>
void run_block_rearrangement(OperatorContext& context) {
  context.set_output(function(context.input(0), context.get_attribute<int64_t>("block_size"), false));
}

// As in TensorFlow, the offset within a block is the outermost factor of the output batch axis.
void space_to_batch(OperatorContext& context) {
  require_rank(context.input(0), 4, "the input");
  const auto block = context.get_attribute<Shape>("block_shape");
  const auto pads = context.get_attribute<Shape>("paddings");
  validate_window_attribute("block_shape", block, 2, 1);
  validate_window_attribute("paddings", pads, 4, 0);
  const Tensor x = pad(context.input(0), {0, 0, pads[0], pads[2]}, {0, 0, pads[1], pads[3]}, Padding::constant);
  const int64_t height = divide_evenly(x.size(2), block[0]);
  const int64_t width = divide_evenly(x.size(3), block[1]);
  const Tensor permuted_blocks =
      reshape(x, {x.size(0), x.size(1), height, block[0], width, block[1]}).permute(Shape{3, 5, 0, 1, 2, 4});
  context.set_output(
      reshape(permuted_blocks, {count_elements_in_axes(permuted_blocks, 0, 3), x.size(1), height, width}));
}

void batch_to_space(OperatorContext& context) {
  const Tensor& x = context.input(0);
  require_rank(x, 4, "the input");
  const auto block = context.get_attribute<Shape>("block_shape");
  const auto crops = context.get_attribute<Shape>("crops");
  validate_window_attribute("block_shape", block, 2, 1);
  validate_window_attribute("crops", crops, 4, 0);
  const int64_t batch = divide_evenly(x.size(0), get_element_count(block));
  const Tensor permuted_blocks =
      reshape(x, {block[0], block[1], batch, x.size(1), x.size(2), x.size(3)}).permute(Shape{2, 3, 4, 0, 5, 1});
  const Tensor uncropped_output = reshape(
      permuted_blocks,
      {batch, x.size(1), count_elements_in_axes(permuted_blocks, 2, 4), count_elements_in_axes(permuted_blocks, 4, 6)});
  context.set_output(uncropped_output.slice(2, crops[0], uncropped_output.size(2) - crops[0] - crops[1])
                         .slice(3, crops[2], uncropped_output.size(3) - crops[2] - crops[3]));
}

void shuffle_pixels(OperatorContext& context) {
  context.set_output(depth_to_space(context.input(0), context.get_attribute<int64_t>("upscale_factor"), true));
}

void unshuffle_pixels(OperatorContext& context) {
  context.set_output(space_to_depth(context.input(0), context.get_attribute<int64_t>("downscale_factor"), true));
}

void sliding_windows(OperatorContext& context) {
  const Tensor& x = context.input(0);
  const auto axis = context.get_attribute<int64_t>("axis");
  WindowAxis window{.size = context.get_attribute<int64_t>("size"), .stride = read_int_attribute(context, "stride", 1)};
  validate_window_attribute("the size and stride", {window.size, window.stride}, 2, 1);
  infer_output_size(window, x.size(axis), AutoPad::valid, false);
  const Tensor window_indices = iota(x.size(axis)).as_strided({window.output_size, window.size}, {window.stride, 1}, 0);
  context.set_output(gather(x, window_indices, axis));
}

void fill_shape(OperatorContext& context, const Shape& shape) {
  context.set_output(
      (context.has_input(1) ? reshape(context.input(1), {}) : Tensor::scalar(0, DType::f32)).broadcast_to(shape));
}

void fill(OperatorContext& context) { fill_shape(context, to_ints(context.input(0))); }

void fill_like(OperatorContext& context) { fill_shape(context, context.input(0).shape()); }

constexpr OperatorDefinition kShapeOperators[] = {
    {15, {"identity", run_identity, kAlias | kDataMovement}, "x"},
    {15, {"reshape", run_reshape, kAlias | kDataMovement}, "x shape"},
    {16, {"reshape_like", reshape_like, kAlias | kDataMovement}, "x ref_tensors..."},
    {15, {"flatten2d", run_flatten, kAlias | kDataMovement}, "x"},
    {15, {"squeeze", squeeze_axes, kAlias | kDataMovement}, "x"},
    {15, {"expand_dims", expand_axes, kAlias | kDataMovement}, "x"},
    {15, {"shape", run_shape, kReadsShape}, "x"},
    {15, {"transpose", transpose, kDataMovement}, "x"},
    {15, {"reverse", reverse_axes, kDataMovement}, "x"},
    {15, {"tile", run_tile, kDataMovement}, "x reps"},
    {15, {"slice_by_index", slice_by_index, kDataMovement}, "x begin end"},
    {15, {"slice_by_size", slice_by_size, kDataMovement}, "x begin size"},
    {18, {"slice_update", update_slice, kDataMovement}, "x update begin end"},
    {15, {"split", split_axis, kDataMovement}, "x split_sizes"},
    {15, {"concat", concat, kDataMovement}, "values..."},
    {15, {"stack", run_stack, kDataMovement}, "values..."},
    {15, {"pad", pad_last_axes, kDataMovement}, "x pad constant_val"},
    {15, {"crop", crop, kDataMovement}, "x"},
    {15, {"band_part", run_band_part, kDataMovement}, "x"},
    {15, {"depth_to_space", run_block_rearrangement<depth_to_space>, kDataMovement}, "x"},
    {15, {"space_to_depth", run_block_rearrangement<space_to_depth>, kDataMovement}, "x"},
    {15, {"space_to_batch", space_to_batch, kDataMovement}, "x"},
    {15, {"batch_to_space", batch_to_space, kDataMovement}, "x"},
    {15, {"pixel_shuffle", shuffle_pixels, kDataMovement}, "x"},
    {16, {"pixel_unshuffle", unshuffle_pixels, kDataMovement}, "x"},
    {15, {"sliding_windows", sliding_windows, kDataMovement}, "x"},
    {15, {"fill", fill, kDataMovement}, "shape value"},
    {16, {"fill_like", fill_like, kReadsShape}, "ref_tensor value"},
    {15, {"range_1d", run_range, kDiscontinuous}, "start end step"},
};

}  // namespace

std::span<const OperatorDefinition> get_shape_operators() { return kShapeOperators; }

}  // namespace tensorblame::coreml
