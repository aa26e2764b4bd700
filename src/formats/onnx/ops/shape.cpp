#include <algorithm>

#include "formats/onnx/ops/common.h"
#include "formats/onnx/ops/tables.h"
#include "kernels/convert.h"
#include "kernels/shape_inference.h"
#include "kernels/tensor_manipulation.h"

namespace tensorblame::onnx {
namespace {

void run_shape(OperatorContext& context) {
  const int64_t start = read_int_attribute(context, "start", 0);
  context.set_output(slice(make_int_vector(context.input(0).shape()), 0, start,
                           context.find_attribute<int64_t>("end").value_or(kMaxRank), 1));
}

void run_size(OperatorContext& context) {
  context.set_output(Tensor::scalar(static_cast<double>(context.input(0).count()), DType::i64));
}

void run_reshape(OperatorContext& context) {
  const Tensor& x = context.input(0);
  Shape shape = to_ints(context.input(1));
  if (!context.get_bool_attribute("allowzero")) {
    for (int64_t axis = 0; axis < std::ssize(shape); ++axis) {
      if (shape[axis] == 0) shape[axis] = x.size(axis);
    }
  }
  context.set_output(reshape_with_inferred_axis(x, shape));
}

template <ArgumentSource source>
void squeeze_axes(OperatorContext& context) {
  const Tensor& x = context.input(0);
  const Shape axes = read_int_list(context, source, "axes", 1);
  context.set_output(axes.empty() && !context.has_input(1) ? reshape(x, remove_unit_axes(x.shape()))
                                                           : squeeze(x, axes));
}

template <ArgumentSource source>
void unsqueeze_axes(OperatorContext& context) {
  context.set_output(unsqueeze(context.input(0), read_int_list(context, source, "axes", 1)));
}

void transpose(OperatorContext& context) {
  Shape reversed_axes = make_axis_range(0, context.input(0).rank());
  std::ranges::reverse(reversed_axes);
  context.set_output(context.input(0).permute(context.get_attribute<Shape>("perm", reversed_axes)));
}

void expand(OperatorContext& context) {
  context.set_output(
      context.input(0).broadcast_to(broadcast_shapes(context.input(0).shape(), to_ints(context.input(1)))));
}

template <ArgumentSource source>
void slice_axes(OperatorContext& context) {
  Tensor x = context.input(0);
  const Shape starts = read_int_list(context, source, "starts", 1);
  const Shape ends = read_int_list(context, source, "ends", 2);
  Shape axes = read_int_list(context, source, "axes", 3);
  axes = normalise_axes(axes.empty() ? make_axis_range(0, std::ssize(starts)) : axes, x.rank());
  const Shape steps = context.has_input(4) ? to_ints(context.input(4)) : Shape(starts.size(), 1);
  if (ends.size() != starts.size() || axes.size() != starts.size() || steps.size() != starts.size()) {
    fail("the starts, ends, axes and steps must have the same length");
  }
  for (size_t index = 0; index < axes.size(); ++index) {
    // Unlike in Python, a start before the beginning of the axis is clamped to the first element for a negative step
    // too.
    x = slice(x, axes[index], std::max(starts[index], -x.size(axes[index])), ends[index], steps[index]);
  }
  context.set_output(x);
}

template <ArgumentSource source>
void split_axis(OperatorContext& context) {
  const Tensor& x = context.input(0);
  const int64_t axis = read_int_attribute(context, "axis", 0);
  const std::optional<int64_t> num_outputs = context.find_attribute<int64_t>("num_outputs");
  const int64_t split_count = num_outputs.value_or(context.output_count());
  validate_window_attribute("the number of parts", {split_count}, 1, 1);
  Shape sizes = read_int_list(context, source, "split", 1);
  if (sizes.empty()) {
    const int64_t chunk_size =
        num_outputs ? (x.size(axis) + split_count - 1) / split_count : divide_evenly(x.size(axis), split_count);
    for (int64_t chunk_index = 0; chunk_index < split_count; ++chunk_index)
      sizes.push_back(std::clamp<int64_t>(x.size(axis) - chunk_index * chunk_size, 0, chunk_size));
  }
  split_to_outputs(context, axis, sizes);
}

void concat(OperatorContext& context) {
  context.set_output(concatenate(get_all_inputs(context), context.get_attribute<int64_t>("axis")));
}

Shape normalise_axes_or_all(const Shape& axes, int rank) {
  return axes.empty() ? make_axis_range(0, rank) : normalise_axes(axes, rank);
}

void pad_axes(OperatorContext& context, const Shape& pads, const Tensor& value) {
  const Tensor& x = context.input(0);
  const auto mode = read_enum_attribute<Padding>(context, "mode",
                                                 {{"constant", Padding::constant},
                                                  {"reflect", Padding::reflect},
                                                  {"edge", Padding::edge},
                                                  {"wrap", Padding::wrap}});
  const Shape axes = normalise_axes_or_all(read_int_list(context, ArgumentSource::input, "axes", 3), x.rank());
  if (pads.size() != 2 * axes.size())
    fail("pads {} must have 2 elements for each of {} axes", to_string(pads), axes.size());
  Shape pads_begin(x.rank());
  Shape pads_end(x.rank());
  for (size_t index = 0; index < axes.size(); ++index) {
    pads_begin[axes[index]] = pads[index];
    pads_end[axes[index]] = pads[index + axes.size()];
  }
  context.set_output(pad(x, pads_begin, pads_end, mode, value));
}

void pad_2(OperatorContext& context) {
  const Tensor value = context.round_intermediate(
      cast(Tensor::scalar(read_float_attribute(context, "value", 0)), context.input(0).type()));
  pad_axes(context, context.get_attribute<Shape>("pads"), value);
}

void pad_11(OperatorContext& context) { pad_axes(context, to_ints(context.input(1)), context.optional_input(2)); }

void centre_crop_pad(OperatorContext& context) {
  const Tensor& x = context.input(0);
  const Shape axes = normalise_axes_or_all(context.get_attribute<Shape>("axes", {}), x.rank());
  require_shape(context.input(1), {std::ssize(axes)}, "the shape");
  const Shape sizes = to_ints(context.input(1));
  get_element_count(sizes);
  Shape pads_begin(x.rank());
  Shape pads_end(x.rank());
  for (size_t index = 0; index < axes.size(); ++index) {
    const int64_t size_difference = sizes[index] - x.size(axes[index]);
    pads_begin[axes[index]] = size_difference / 2;
    pads_end[axes[index]] = size_difference - size_difference / 2;
  }
  context.set_output(pad(x, pads_begin, pads_end, Padding::constant));
}

void trilu(OperatorContext& context) {
  context.set_output(apply_triangular_mask(context.input(0), context.has_input(1) ? to_int(context.input(1)) : 0,
                                           context.get_bool_attribute("upper", true)));
}

template <Tensor (*function)(const Tensor&, int64_t, bool)>
void run_block_rearrangement(OperatorContext& context) {
  const auto block_size = context.get_attribute<int64_t>("blocksize");
  context.set_output(function(context.input(0), block_size,
                              read_enum_attribute<bool>(context, "mode", {{"DCR", false}, {"CRD", true}})));
}

void constant_of_shape(OperatorContext& context) {
  const auto value = context.get_attribute<Tensor>("value", Tensor::scalar(0, DType::f32));
  context.set_output(reshape(value, {}).broadcast_to(to_ints(context.input(0))));
}

void eye_like(OperatorContext& context) {
  const Tensor& x = context.input(0);
  require_rank(x, 2, "the input");
  const int64_t diagonal = read_int_attribute(context, "k", 0);
  const Tensor ones = full(x.shape(), 1, read_dtype_attribute(context, "dtype", x.type()));
  context.set_output(apply_triangular_mask(apply_triangular_mask(ones, diagonal, true), diagonal, false));
}

void range(OperatorContext& context) {
  context.ignore_attribute("stash_type", "each element is computed on its own, and rounded once");
  run_range(context);
}

constexpr OperatorDefinition kShapeOperators[] = {
    {1, {"Identity", run_identity, kAlias | kDataMovement}},
    // ONNX Runtime writes these two operators into the default domain of a graph that it optimised for a GPU.
    {1, {"MemcpyFromHost", run_identity, kAlias | kDataMovement}},
    {1, {"MemcpyToHost", run_identity, kAlias | kDataMovement}},
    {5, {"Reshape", run_reshape, kAlias | kDataMovement}},
    {1, {"Flatten", run_flatten, kAlias | kDataMovement}},
    {1, {"Squeeze", squeeze_axes<ArgumentSource::attribute>, kAlias | kDataMovement}},
    {13, {"Squeeze", squeeze_axes<ArgumentSource::input>, kAlias | kDataMovement}},
    {1, {"Unsqueeze", unsqueeze_axes<ArgumentSource::attribute>, kAlias | kDataMovement}},
    {13, {"Unsqueeze", unsqueeze_axes<ArgumentSource::input>, kAlias | kDataMovement}},
    {1, {"Shape", run_shape, kReadsShape}},
    {1, {"Size", run_size, kReadsShape}},
    {1, {"Transpose", transpose, kDataMovement}},
    {8, {"Expand", expand, kDataMovement}},
    {6, {"Tile", run_tile, kDataMovement}},
    {1, {"Slice", slice_axes<ArgumentSource::attribute>, kDataMovement}},
    {10, {"Slice", slice_axes<ArgumentSource::input>, kDataMovement}},
    {2, {"Split", split_axis<ArgumentSource::attribute>, kDataMovement}},
    {13, {"Split", split_axis<ArgumentSource::input>, kDataMovement}},
    {4, {"Concat", concat, kDataMovement}},
    {2, {"Pad", pad_2, kDataMovement}},
    {11, {"Pad", pad_11, kDataMovement}},
    {18, {"CenterCropPad", centre_crop_pad, kDataMovement}},
    {14, {"Trilu", trilu, kDataMovement}},
    {1, {"DepthToSpace", run_block_rearrangement<depth_to_space>, kDataMovement}},
    {1, {"SpaceToDepth", run_block_rearrangement<space_to_depth>, kDataMovement}},
    {9, {"ConstantOfShape", constant_of_shape, kDataMovement}},
    {9, {"EyeLike", eye_like, kReadsShape}},
    {11, {"Range", range, kDiscontinuous}},
};

}  // namespace

std::span<const OperatorDefinition> get_shape_operators() { return kShapeOperators; }

}  // namespace tensorblame::onnx
