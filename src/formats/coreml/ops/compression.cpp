#include <bit>

#include "formats/coreml/ops/common.h"
#include "formats/coreml/ops/tables.h"
#include "kernels/convert.h"
#include "kernels/deferred.h"
#include "kernels/dequantise.h"
#include "kernels/elementwise.h"
#include "kernels/indexing.h"
#include "kernels/tensor_manipulation.h"
#include "kernels/unpack.h"

namespace tensorblame::coreml {
namespace {

// Returns a per-tensor or per-`axis` scale or zero point for input 0, or an empty Tensor if it is absent.
Tensor get_quantisation_parameter(const OperatorContext& context, int input_index, std::optional<int64_t> axis) {
  if (!context.has_input(input_index)) return {};
  const Tensor& values = context.input(input_index);
  if (values.count() == 1) return reshape(values, {});
  if (!axis) fail("input {} has {} elements, but the attribute \"axis\" is missing", input_index, values.count());
  return align_to_axis(reshape(values, {values.count()}), *axis, context.input(0).rank());
}

Tensor get_required_scale(const OperatorContext& context, std::optional<int64_t> axis) {
  if (!context.has_input(1)) fail("the scale is missing");
  return get_quantisation_parameter(context, 1, axis);
}

void quantise_affine(OperatorContext& context) {
  const std::optional<int64_t> axis = context.find_attribute<int64_t>("axis");
  const DType type = read_dtype_attribute(context, "output_dtype");
  context.set_output(context.quantise(get_float_input(context, 0), get_required_scale(context, axis),
                                      get_quantisation_parameter(context, 2, axis), type));
}

void dequantise_affine(OperatorContext& context) {
  const std::optional<int64_t> axis = context.find_attribute<int64_t>("axis");
  context.set_output(dequantise_weight(context.input(0), get_required_scale(context, axis),
                                       get_quantisation_parameter(context, 2, axis)));
}

void run_constexpr_cast(OperatorContext& context) {
  context.set_output(cast(context.input(0), read_dtype_attribute(context, "output_dtype")));
}

// Splits each axis of `x` into two: `groups[axis]` and the group size.
Tensor split_axes_into_groups(const Tensor& x, std::span<const int64_t> groups) {
  require_rank(x, static_cast<int>(groups.size()), "the compressed data");
  Shape shape;
  for (int axis = 0; axis < x.rank(); ++axis)
    shape.insert(shape.end(), {groups[axis], divide_evenly(x.size(axis), groups[axis])});
  return reshape(x, shape);
}

// Returns the number of rows of `x` that share one row of `parameters`.
int64_t count_rows_per_group(const Tensor& x, const Tensor& parameters) {
  require_min_rank(x, 1, "the compressed data");
  require_min_rank(parameters, 1, "the parameters of the compressed data");
  return divide_evenly(x.size(0), parameters.size(0));
}

Tensor apply_block_scales(const Tensor& data, const Tensor& scale, const Tensor& offset) {
  if (offset) require_shape(offset, scale.shape(), "the offset");
  const auto compute_rows = [=, rows_per_group = count_rows_per_group(data, scale)](int64_t first_row,
                                                                                    int64_t row_count) {
    const Tensor rows = expand_rows(data, first_row, row_count);
    const Tensor scales = get_parameter_rows(scale, rows_per_group, first_row, row_count);
    const Shape& groups = scales.shape();
    const Tensor offsets =
        offset ? split_axes_into_groups(get_parameter_rows(offset, rows_per_group, first_row, row_count), groups)
               : Tensor();
    return reshape(dequantise(split_axes_into_groups(rows, groups), split_axes_into_groups(scales, groups), offsets),
                   rows.shape());
  };
  return make_deferred_tensor_by_rows(compute_rows, data.size(0), {data, scale, offset});
}

void dequantise_blocks(OperatorContext& context) {
  context.set_output(apply_block_scales(context.input(0), context.input(1), context.optional_input(2)));
}

int get_index_bit_width(int64_t entry_count) {
  const auto unsigned_count = static_cast<uint64_t>(entry_count);
  if (unsigned_count < 2 || unsigned_count > 256 || !std::has_single_bit(unsigned_count)) {
    fail("the palette size must be a power of two from 2 to 256, got {}", entry_count);
  }
  return std::countr_zero(unsigned_count);
}

void run_packed_lut_to_dense(OperatorContext& context) {
  const Tensor& palette = context.input(1);
  require_rank(palette, 1, "the palette");
  context.set_output(decode_palettised({context.input(0), get_index_bit_width(palette.count())}, unsqueeze(palette, 0),
                                       context.get_attribute<Shape>("shape")));
}

void run_packed_sparse_to_dense(OperatorContext& context) {
  context.set_output(expand_sparse({context.input(0), 1}, context.input(1), context.get_attribute<Shape>("shape")));
}

// Interprets each element of `x` as one code.
PackedCodes to_codes(const Tensor& x) { return {x, x.storage() == DType::u4 ? 4 : 8}; }

// `palettes` has shape [groups on each axis..., entries, vector]. Each vector is expanded along `vector_axis`.
Tensor gather_palette_vectors(const Tensor& indices, const Tensor& palettes, int64_t vector_axis) {
  const Shape groups(palettes.shape().begin(), palettes.shape().end() - 2);
  const int64_t group_count = get_element_count(groups);
  const int64_t entry_count = palettes.size(-2);
  const int64_t vector_size = palettes.size(-1);
  const Tensor palette_offsets =
      split_axes_into_groups(reshape(iota(group_count) * static_cast<double>(entry_count), groups), groups);
  const Tensor rows =
      reshape(palette_offsets + gather(iota(entry_count), split_axes_into_groups(indices, groups), 0), indices.shape());
  const Tensor vectors = gather(reshape(palettes, {group_count * entry_count, vector_size}), rows, 0);
  const int axis = normalise_axis(vector_axis, indices.rank());
  Shape shape = indices.shape();
  shape[axis] *= vector_size;
  return reshape(move_axis(vectors, -1, axis + 1), shape);
}

Tensor gather_grouped_palettes(const Tensor& indices, const Tensor& palettes, int64_t vector_axis) {
  require_rank(palettes, indices.rank() + 2, "the palettes");
  const int64_t rows_per_group = count_rows_per_group(indices, palettes);
  const int64_t entry_count = int64_t{1} << get_index_bit_width(palettes.size(-2));
  if (palettes.count() == palettes.size(0) * entry_count) {
    return decode_palettised(to_codes(indices), reshape(palettes, {palettes.size(0), entry_count}), indices.shape());
  }
  const auto compute_rows = [=](int64_t first_row, int64_t row_count) {
    return gather_palette_vectors(expand_rows(indices, first_row, row_count),
                                  get_parameter_rows(palettes, rows_per_group, first_row, row_count), vector_axis);
  };
  return make_deferred_tensor_by_rows(compute_rows, indices.size(0), {indices});
}

int64_t get_vector_axis(OperatorContext& context, const Tensor& palettes) {
  return palettes.size(-1) > 1 ? context.get_attribute<int64_t>("vector_axis")
                               : read_int_attribute(context, "vector_axis", 0);
}

void run_lut_to_dense(OperatorContext& context) {
  context.set_output(
      gather_grouped_palettes(context.input(0), context.input(1), get_vector_axis(context, context.input(1))));
}

Tensor densify_weight(const OperatorContext& context) {
  return expand_sparse(to_codes(context.input(0)), context.input(1), context.input(0).shape());
}

void run_sparse_to_dense(OperatorContext& context) { context.set_output(densify_weight(context)); }

void set_sparse_outputs(OperatorContext& context, const Tensor& mask, const Tensor& dense) {
  context.set_output(0, mask);
  context.set_output(1, extract_masked_values(to_codes(mask), dense));
}

void run_lut_to_sparse(OperatorContext& context) {
  const Tensor& palettes = context.input(2);
  const int64_t axis = get_vector_axis(context, palettes);
  const Tensor dense = gather_grouped_palettes(densify_weight(context), palettes, axis);
  const int64_t vector_size = palettes.size(-1);
  set_sparse_outputs(
      context,
      vector_size == 1 ? context.input(0) : expand_blocks(context.input(0), axis, vector_size, dense.size(axis)),
      dense);
}

void dequantise_sparse(OperatorContext& context) {
  set_sparse_outputs(context, context.input(0),
                     apply_block_scales(densify_weight(context), context.input(2), context.optional_input(3)));
}

// As in DequantizeLinear, the quantised data is the first input.
constexpr OperatorDefinition kCompressionOperators[] = {
    {17, {"quantize", quantise_affine, kQuantises}, "input scale zero_point"},
    {17, {"dequantize", dequantise_affine, kDequantises}, "input scale zero_point"},
    {16, {"constexpr_affine_dequantize", dequantise_affine, kDequantises}, "quantized_data scale zero_point"},
    {16, {"constexpr_cast", run_constexpr_cast, kAlias}, "source_val"},
    {16, {"constexpr_lut_to_dense", run_packed_lut_to_dense, kDequantises}, "indices lut"},
    {16, {"constexpr_sparse_to_dense", run_packed_sparse_to_dense, kDequantises}, "mask nonzero_data"},
    {18, {"constexpr_blockwise_shift_scale", dequantise_blocks, kDequantises}, "data scale offset"},
    {18, {"constexpr_lut_to_dense", run_lut_to_dense, kDequantises}, "indices lut"},
    {18, {"constexpr_sparse_to_dense", run_sparse_to_dense, kDequantises}, "mask nonzero_data"},
    {18, {"constexpr_lut_to_sparse", run_lut_to_sparse, kDequantises}, "indices_mask indices_nonzero_data lut"},
    {18,
     {"constexpr_sparse_blockwise_shift_scale", dequantise_sparse, kDequantises},
     "data_mask nonzero_data scale offset"},
};

}  // namespace

std::span<const OperatorDefinition> get_compression_operators() { return kCompressionOperators; }

}  // namespace tensorblame::coreml
