// Operators that create, reshape, join, split and pad tensors.
#include <algorithm>
#include <numeric>

#include "formats/formulas.h"
#include "formats/tflite/ops/tables.h"
#include "kernels/convert.h"
#include "kernels/shape_inference.h"
#include "kernels/tensor_manipulation.h"

namespace tensorblame::tflite {
namespace {

// The attribute applies unless operand 1 is a vector. Old files write the shape of a scalar as [0].
Tensor compute_reshape(const Operands& operands) {
  if (operands.find(1) && operands[1].rank() == 1) {
    operands.context.ignore_attribute("new_shape", "the operand takes precedence");
    return reshape_with_inferred_axis(operands[0], to_ints(operands[1]));
  }
  const auto shape = operands.context.get_attribute<Shape>("new_shape");
  return reshape_with_inferred_axis(operands[0], shape == Shape{0} ? Shape() : shape);
}

Tensor compute_squeeze(const Operands& operands) {
  const auto axes = operands.context.get_attribute<Shape>("squeeze_dims");
  return axes.empty() ? reshape(operands[0], remove_unit_axes(operands[0].shape())) : squeeze(operands[0], axes);
}

Tensor compute_expand_dims(const Operands& operands) { return unsqueeze(operands[0], to_int(operands[1])); }

Tensor compute_transpose(const Operands& operands) {
  require_shape(operands[1], {operands[0].rank()}, "the permutation");
  return operands[0].permute(normalise_axes(to_ints(operands[1]), operands[0].rank()));
}

std::vector<Tensor> list_required_operands(const Operands& operands) {
  std::vector<Tensor> tensors = {operands[0]};
  for (size_t index = 1; index < operands.tensors.size(); ++index) tensors.push_back(operands[index]);
  return tensors;
}

Tensor compute_concatenation(const Operands& operands) {
  return concatenate(list_required_operands(operands), operands.context.get_attribute<int64_t>("axis"));
}

Tensor compute_pack(const Operands& operands) {
  return stack(list_required_operands(operands), operands.context.get_attribute<int64_t>("axis"));
}

std::vector<Tensor> compute_unpack(const Operands& operands) {
  const auto axis = operands.context.get_attribute<int64_t>("axis");
  const int count = operands.context.output_count();
  if (operands[0].size(axis) != count)
    fail("has {} outputs for axis {} of shape {}", count, axis, to_string(operands[0].shape()));
  std::vector<Tensor> parts(count);
  for (int index = 0; index < count; ++index) parts[index] = select(operands[0], axis, index);
  return parts;
}

std::vector<Tensor> compute_equal_split(const Operands& operands) {
  const int64_t axis = to_int(operands[1]);
  const int count = operands.context.output_count();
  return split(operands[0], axis, Shape(count, divide_evenly(operands[0].size(axis), count)));
}

// One size may be -1, for the remainder.
std::vector<Tensor> compute_sized_split(const Operands& operands) {
  Shape sizes = to_ints(operands[1]);
  const int64_t axis = to_int(operands[2]);
  if (const auto inferred_size = std::ranges::find(sizes, -1); inferred_size != sizes.end()) {
    int64_t remainder = operands[0].size(axis);
    for (const int64_t size : sizes) remainder -= std::clamp<int64_t>(size, 0, kMaxElements);
    *inferred_size = remainder;
  }
  return split(operands[0], axis, sizes);
}

// Returns the element counts before and after each axis.
std::pair<Shape, Shape> read_paddings(const Operands& operands) {
  require_shape(operands[1], {operands[0].rank(), 2}, "the paddings");
  return {to_ints(select(operands[1], 1, 0)), to_ints(select(operands[1], 1, 1))};
}

Tensor compute_pad(const Operands& operands) {
  const auto [before, after] = read_paddings(operands);
  return pad(operands[0], before, after, Padding::constant, operands.find(2) ? reshape(operands[2], {}) : Tensor());
}

Tensor compute_mirror_pad(const Operands& operands) {
  const auto [before, after] = read_paddings(operands);
  const auto repeats_edge =
      read_enum_attribute<bool>(operands.context, "mode", {{"REFLECT", false}, {"SYMMETRIC", true}});
  if (!repeats_edge) return pad(operands[0], before, after, Padding::reflect);
  Tensor x = operands[0];
  for (int axis = 0; axis < x.rank(); ++axis) {
    x = concatenate({flip(x.slice(axis, 0, before[axis]), axis), x, flip(x, axis).slice(axis, 0, after[axis])}, axis);
  }
  return x;
}

Tensor compute_tile(const Operands& operands) { return tile(operands[0], to_ints(operands[1])); }

Tensor compute_broadcast(const Operands& operands) { return operands[0].broadcast_to(to_ints(operands[1])); }

Tensor compute_broadcast_shape(const Operands& operands) {
  return make_int_vector(broadcast_shapes(to_ints(operands[0]), to_ints(operands[1]))).with_type(operands[0].type());
}

Tensor compute_fill(const Operands& operands) { return reshape(operands[1], {}).broadcast_to(to_ints(operands[0])); }

Tensor compute_range(const Operands& operands) { return arange(operands[0], operands[1], operands[2]); }

Tensor compute_shape(const Operands& operands) {
  return cast(make_int_vector(operands[0].shape()), read_result_type(operands.context));
}

Tensor compute_rank(const Operands& operands) { return full({}, operands[0].rank(), DType::i32); }

Tensor compute_zeros_like(const Operands& operands) { return full(operands[0].shape(), 0, operands[0].type()); }

constexpr uint32_t kReshapeTraits = kAlias | kDataMovement;

constexpr OperatorDefinition kShapeOperators[] = {
    define_operator<compute_reshape, kKeepsLevels>(22, "RESHAPE", kReshapeTraits, OptionsType::reshape),
    define_operator<compute_squeeze, kKeepsLevels>(43, "SQUEEZE", kReshapeTraits, OptionsType::squeeze),
    define_operator<compute_expand_dims, kKeepsLevels>(70, "EXPAND_DIMS", kReshapeTraits),
    define_operator<compute_transpose, kKeepsLevels>(39, "TRANSPOSE", kDataMovement),
    define_operator<compute_concatenation>(2, "CONCATENATION", kDataMovement, OptionsType::concatenation),
    define_operator<compute_pack, kKeepsLevels>(83, "PACK", kDataMovement, OptionsType::pack),
    define_operator<compute_unpack, kKeepsLevels>(88, "UNPACK", kDataMovement, OptionsType::unpack),
    define_operator<compute_equal_split, kKeepsLevels>(49, "SPLIT", kDataMovement, OptionsType::split, 1),
    define_operator<compute_sized_split, kKeepsLevels>(102, "SPLIT_V", kDataMovement, OptionsType::split_v),
    define_operator<compute_pad, kKeepsLevels>(34, "PAD", kDataMovement),
    define_operator<compute_pad, kKeepsLevels>(60, "PADV2", kDataMovement),
    define_operator<compute_mirror_pad, kKeepsLevels>(100, "MIRROR_PAD", kDataMovement, OptionsType::mirror_pad),
    define_operator<compute_tile, kKeepsLevels>(69, "TILE", kDataMovement),
    define_operator<compute_broadcast, kKeepsLevels>(130, "BROADCAST_TO", kDataMovement),
    define_operator<compute_broadcast_shape>(145, "BROADCAST_ARGS"),
    define_operator<compute_fill, kKeepsLevels>(94, "FILL", kDataMovement),
    define_operator<compute_range>(96, "RANGE", kDiscontinuous),
    with_result_type(
        define_operator<compute_shape, kIgnoresQuantisation>(77, "SHAPE", kReadsShape, OptionsType::shape)),
    define_operator<compute_rank, kIgnoresQuantisation>(110, "RANK", kReadsShape),
    define_operator<compute_zeros_like, kIgnoresQuantisation>(93, "ZEROS_LIKE", kReadsShape),
};

}  // namespace

std::span<const OperatorDefinition> get_shape_operators() { return kShapeOperators; }

}  // namespace tensorblame::tflite
