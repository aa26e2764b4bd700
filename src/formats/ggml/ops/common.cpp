#include "formats/ggml/ops/common.h"

#include <algorithm>

#include "formats/ggml/blocks.h"

namespace tensorblame::ggml {

Shape add_leading_unit_axes(Shape shape) {
  if (shape.size() > kRank) fail("the shape {} has more than {} axes", to_string(shape), kRank);
  shape.insert(shape.begin(), kRank - shape.size(), 1);
  return shape;
}

Tensor add_leading_unit_axes(const Tensor& x) { return reshape(x, add_leading_unit_axes(x.shape())); }

const ElementType& read_type_attribute(OperatorContext& context) {
  return get_element_type(context.get_attribute<std::string>(kTypeAttribute));
}

Tensor tile_to_shape(const Tensor& x, const Shape& shape) {
  Shape repeats(kRank, 1);
  for (int axis = 0; axis < kRank; ++axis) {
    if (x.size(axis) > 1 && x.size(axis) < shape[axis]) repeats[axis] = divide_evenly(shape[axis], x.size(axis));
  }
  return tile(x, repeats);
}

// A quantised result has the size of the type's error, but not necessarily the levels that ggml selects.
Tensor convert_to_type(OperatorContext& context, const Tensor& x, const ElementType& type) {
  if (type.dtype) return context.round_intermediate(cast(x, *type.dtype));
  Tensor values = cast(x, DType::f32);
  if (!is_declared_mode(context)) return values;
  const BlockFormat& format = type.format;
  return fake_quantise_blocks(values, {.block_size = format.group_size,
                                       .max_level = (format.max_level - format.min_level) / format.level_spacing / 2});
}

// Back ends may also leave the activations of a quantised weight in float32, which is specification variant 0. Variant
// 1 is x86, variant 2 is Arm and the portable code, and variant 3 is a GPU, which has blocks of 32 for every type.
Tensor convert_for_product(OperatorContext& context, const Tensor& x, const ElementType& weight_type) {
  if (!is_declared_mode(context)) return x;
  if (weight_type.dtype) {
    return weight_type.dtype == DType::f32 ? x : convert_to_type(context, x, weight_type).with_type(x.type());
  }
  const int variant = context.precision().spec_variant;
  if (variant == 0) return x;
  if (weight_type.block_size == kMaxBlockSize && variant < 3)
    return fake_quantise_blocks(x, {.block_size = kMaxBlockSize, .has_half_scale = false});
  return fake_quantise_blocks(x, {.inverts_scale = variant > 1});
}

Tensor multiply_by_transposed(const Tensor& x, const Tensor& weight, Accumulator accumulator) {
  const Shape result_shape{x.size(0), x.size(1), x.size(2), weight.size(2)};
  if (weight.size(0) == 1 && weight.size(1) == 1)
    return matmul(x, reshape(weight, {weight.size(2), weight.size(3)}).swap_axes(0, 1), accumulator);
  const Tensor grouped_rows = reshape(x, {weight.size(0), divide_evenly(x.size(0), weight.size(0)), weight.size(1),
                                          divide_evenly(x.size(1), weight.size(1)) * x.size(2), x.size(3)});
  return reshape(matmul(grouped_rows, unsqueeze(weight.swap_axes(2, 3), 1), accumulator), result_shape);
}

}  // namespace tensorblame::ggml
