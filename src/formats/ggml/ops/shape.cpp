#include <algorithm>
#include <string>

#include "formats/ggml/ops/common.h"

namespace tensorblame::ggml {
namespace {

Shape read_shape_attribute(OperatorContext& context) {
  return add_leading_unit_axes(context.get_attribute<Shape>(kShapeAttribute));
}

// ggml numbers the axes from the fastest.
int64_t read_axis_attribute(OperatorContext& context, std::string_view name) {
  return kRank - 1 - normalise_axis(context.get_attribute<int64_t>(name), kRank);
}

// Returns a view of the elements of `x` in row-major order. `strides` and `offset` count elements.
Tensor make_strided_view(const Tensor& x, const Shape& shape, Shape strides, int64_t offset) {
  int64_t last_index = offset;
  bool is_valid = offset >= 0 && strides.size() == shape.size();
  for (size_t axis = 0; axis < shape.size() && is_valid; ++axis) {
    if (shape[axis] == 1) strides[axis] = 0;
    int64_t extent = 0;
    is_valid = shape[axis] > 0 && strides[axis] >= 0 &&
               !__builtin_mul_overflow(shape[axis] - 1, strides[axis], &extent) &&
               !__builtin_add_overflow(last_index, extent, &last_index);
  }
  if (!is_valid || last_index >= x.count()) {
    fail("the view (shape={}, strides={}, offset={}) is out of bounds for {} elements", to_string(shape),
         to_string(strides), offset, x.count());
  }
  const Tensor elements = reshape(x, {x.count()});
  const int64_t element_stride = elements.strides().front();
  for (int64_t& stride : strides) stride *= element_stride;
  return elements.as_strided(shape, std::move(strides), elements.offset() + offset * element_stride);
}

void run_view(OperatorContext& context) {
  const Shape shape = read_shape_attribute(context);
  const auto strides = context.get_attribute<Shape>("strides");
  const auto offset = context.get_attribute<int64_t>("offset");
  set_result(context, get_element_count(shape) == 0 ? full(shape, 0, context.input(0).type())
                                                    : make_strided_view(context.input(0), shape, strides, offset));
}

// Replaces a view of input 0 with input 1.
void run_set(OperatorContext& context) {
  const Tensor result = copy_tensor(context.input(0));
  const Tensor values = get_4d_input(context, 1);
  const auto strides = context.get_attribute<Shape>("strides");
  copy_into(make_strided_view(result, values.shape(), strides, context.get_attribute<int64_t>("offset")), values);
  context.set_output(result);
}

void run_reshape(OperatorContext& context) {
  set_result(context, reshape(context.input(0), read_shape_attribute(context)));
}

// The shape of an output keeps its leading axes of size 1.
void run_output(OperatorContext& context) {
  context.set_output(reshape(context.input(0), context.get_attribute<Shape>(kShapeAttribute)));
}

void run_crop(OperatorContext& context) {
  context.set_output(crop_to_shape(context.input(0), read_shape_attribute(context)));
}

void run_copy(OperatorContext& context) {
  const Tensor x = reshape(context.input(0), read_shape_attribute(context));
  set_result(context, convert_to_type(context, x, read_type_attribute(context)));
}

// Each attribute is the axis that an axis of the input becomes.
void run_permute(OperatorContext& context) {
  Shape axes(kRank);
  for (int axis = 0; axis < kRank; ++axis)
    axes[read_axis_attribute(context, "axis" + std::to_string(axis))] = kRank - 1 - axis;
  set_result(context, get_4d_input(context, 0).permute(axes));
}

void run_transpose(OperatorContext& context) { set_result(context, get_4d_input(context, 0).swap_axes(2, 3)); }

// The inputs are the rows, their indices and the destination.
void run_set_rows(OperatorContext& context) {
  const Tensor rows = convert_to_type(context, get_4d_input(context, 0), read_type_attribute(context));
  const Tensor indices = unsqueeze(select(get_4d_input(context, 1), 0, 0), 3);
  const Tensor element_indices = tile_to_shape(indices, rows.shape()).broadcast_to(rows.shape());
  set_result(context, scatter_elements(get_4d_input(context, 2), element_indices, rows, 2, ScatterReduction::replace));
}

void run_concat(OperatorContext& context) {
  set_result(context,
             concatenate({get_4d_input(context, 0), get_4d_input(context, 1)}, read_axis_attribute(context, "dim")));
}

void run_repeat(OperatorContext& context) {
  const Shape shape = read_shape_attribute(context);
  set_result(context, tile_to_shape(get_4d_input(context, 0), shape).broadcast_to(shape));
}

void run_pad(OperatorContext& context) {
  Shape before;
  Shape after;
  for (int axis = kRank - 1; axis >= 0; --axis) {
    before.push_back(context.get_attribute<int64_t>("before" + std::to_string(axis)));
    after.push_back(context.get_attribute<int64_t>("after" + std::to_string(axis)));
  }
  const Padding mode = context.get_bool_attribute("circular") ? Padding::wrap : Padding::constant;
  set_result(context, pad(get_4d_input(context, 0), before, after, mode));
}

void run_fill(OperatorContext& context) {
  const Tensor& x = context.input(0);
  context.set_output(full(x.shape(), context.get_attribute<double>("value"), x.type()));
}

void run_diag(OperatorContext& context) {
  const Tensor rows = get_4d_input(context, 0);
  const Tensor indices = iota(rows.size(3));
  set_result(context,
             where(apply(BinaryOp::equal, indices, unsqueeze(indices, 1)), rows, Tensor::scalar(0, rows.type())));
}

void run_tri(OperatorContext& context) {
  const auto [diagonal, is_upper] = read_enum_attribute<std::pair<int64_t, bool>>(
      context, "triangle",
      {{"upper_diag", {0, true}}, {"upper", {1, true}}, {"lower_diag", {0, false}}, {"lower", {-1, false}}});
  set_result(context, apply_triangular_mask(get_4d_input(context, 0), diagonal, is_upper));
}

// The lowering derives the strides and the offset of VIEW and SET, and inserts CROP and OUTPUT.
constexpr OperatorDefinition kShapeOperators[] = {
    {{"VIEW", run_view, kDataMovement}, 1, "_ _", true},
    {{"SET", run_set, kDataMovement}, 2, "_ _ _ _ _"},
    {{"RESHAPE", run_reshape, kAlias | kDataMovement}, 1, "", true},
    {{"CONT", run_reshape, kAlias | kDataMovement}, 1, "", true},
    {{"DUP", run_reshape, kAlias | kDataMovement}, 1, "", true},
    {{"OUTPUT", run_output, kAlias | kDataMovement}, 1, "", true},
    {{"CROP", run_crop, kDataMovement}, 1, "", true},
    {{"CPY", run_copy, kAlias}, 1, "", true, kTypedResult},
    {{"PERMUTE", run_permute, kDataMovement}, 1, "axis0:i axis1:i axis2:i axis3:i"},
    {{"TRANSPOSE", run_transpose, kDataMovement}},
    {{"SET_ROWS", run_set_rows, kDataMovement}, 3, "", false, kTypedResult},
    {{"CONCAT", run_concat, kDataMovement}, 2, "dim:i"},
    {{"REPEAT", run_repeat, kDataMovement}, 1, "", true},
    {{"PAD", run_pad, kDataMovement},
     1,
     "before0:i after0:i before1:i after1:i before2:i after2:i before3:i after3:i circular:i"},
    {{"FILL", run_fill}, 1, "value:f"},
    {{"DIAG", run_diag, kDataMovement}},
    {{"TRI", run_tri, kDataMovement}, 1, "triangle:0=upper_diag|1=upper|2=lower_diag|3=lower"},
};

}  // namespace

std::span<const OperatorDefinition> get_shape_operators() { return kShapeOperators; }

}  // namespace tensorblame::ggml
