#include "formats/onnx/ops/packed_weights.h"

#include <algorithm>
#include <array>
#include <set>

#include "formats/onnx/ops/block_decoding.h"
#include "formats/onnx/ops/common.h"
#include "formats/onnx/ops/tables.h"
#include "kernels/convert.h"
#include "kernels/deferred.h"
#include "kernels/dequantise.h"
#include "kernels/tensor_manipulation.h"

namespace tensorblame::onnx {
namespace {

Tensor reshape_to_rows(const Tensor& values, int64_t row_count) {
  return values ? reshape(values, {row_count, divide_evenly(values.count(), row_count)}) : values;
}

Tensor resize_rows(const Tensor& rows, int64_t column_count) {
  return rows.size(1) >= column_count ? rows.slice(1, 0, column_count) : crop_or_pad(rows, 1, column_count);
}

// Decodes rows [first_row, first_row + row_count) of `matrix`, whose bytes, scales and zero points have rank 2.
Tensor decode_matrix_rows(const BlockQuantisedMatrix& matrix, std::optional<double> level, int64_t first_row,
                          int64_t row_count) {
  const int64_t column_count = matrix.shape.back();
  const int64_t block_size = matrix.block_indices ? 1 : matrix.block_size;
  const auto align_to_blocks = [&](const Tensor& values) {
    return matrix.block_indices ? gather(values, matrix.block_indices, 1) : values;
  };
  Tensor zero_points = Tensor::scalar(1 << (matrix.bits - 1));
  if (matrix.zero_points) {
    const Tensor stored = matrix.zero_points.slice(0, first_row, row_count);
    zero_points = align_to_blocks(
        is_float(stored.type()) ? stored : unpack_bit_fields(stored, matrix.bits, row_count, matrix.scales.size(1)));
  }
  const Tensor scales = align_to_blocks(matrix.scales.slice(0, first_row, row_count));
  return decode_packed_rows({matrix.bytes.slice(0, first_row, row_count), matrix.bits, scales, zero_points,
                             std::min(block_size, column_count), column_count},
                            level);
}

int64_t count_blocks(int64_t size, int64_t block_size) {
  if (block_size < 1) fail("block_size must be positive, got {}", block_size);
  return size / block_size + (size % block_size == 0 ? 0 : 1);
}

PackedWeight read_n_bit_weight(OperatorContext& context, int /*input_index*/) {
  if (context.get_bool_attribute("weight_prepacked"))
    fail<Unsupported>("a weight in a CUDA kernel's layout (weight_prepacked) is not supported");
  const auto inner_size = context.get_attribute<int64_t>("K");
  const Tensor block_indices = context.optional_input(4);
  // A quantiser may pad g_idx to a whole number of blocks.
  PackedWeight weight = make_packed_weight(
      {.shape = {context.get_attribute<int64_t>("N"), inner_size},
       .bits = read_bits_attribute(context, "bits", 4),
       .block_size = context.get_attribute<int64_t>("block_size"),
       .bytes = context.input(1),
       .scales = context.input(2),
       .zero_points = context.optional_input(3),
       .block_indices =
           block_indices ? reshape(block_indices, {block_indices.count()}).slice(0, 0, inner_size) : block_indices});
  weight.is_transposed = true;
  return weight;
}

void matmul_n_bits(OperatorContext& context) {
  context.ignore_attribute("accuracy_level", "it lets a runtime compute less precisely than the graph says");
  const Tensor weight = decode_weight(context.input(1), read_n_bit_weight(context, 1));
  const Tensor& a = get_float_input(context, 0);
  context.set_output(matmul(a, weight, context.select_accumulator(a.type()), context.optional_input(5)));
}

// The values of the 4-bit codes of bitsandbytes, as fractions of a block's largest magnitude.
using Codebook = std::array<double, 16>;
constexpr Codebook kFloat4Codebook = {0, 1.0 / 192,  2.0 / 3,  1,  1.0 / 3,  0.5,  1.0 / 6,  0.25,
                                      0, -1.0 / 192, -2.0 / 3, -1, -1.0 / 3, -0.5, -1.0 / 6, -0.25};
constexpr Codebook kNormalFloat4Codebook = {
    -1.0F,      -0.6961928F, -0.52507305F, -0.3949175F, -0.28444138F, -0.18477343F, -0.091050036F, 0.0F,
    0.0795803F, 0.1609302F,  0.2461123F,   0.33791524F, 0.44070983F,  0.562617F,    0.72295684F,   1.0F};

// Returns, for each code, the larger of the distances to the two adjacent values.
Codebook compute_code_steps(const Codebook& codebook) {
  const std::set<double> values(codebook.begin(), codebook.end());
  Codebook steps{};
  std::ranges::transform(codebook, steps.begin(), [&](double value) {
    const auto entry = values.find(value);
    return std::max(entry == values.begin() ? 0 : value - *std::prev(entry),
                    std::next(entry) == values.end() ? 0 : *std::next(entry) - value);
  });
  return steps;
}

// The blocks divide the flattened weight, so they may span rows. The high nibble of a byte comes first.
PackedWeight read_codebook_weight(OperatorContext& context, int /*input_index*/) {
  const auto code_type = context.get_attribute<int64_t>("quant_type");
  if (code_type != 0 && code_type != 1) fail<Unsupported>("quant_type={} is not supported", code_type);
  const Codebook& codebook = code_type == 0 ? kFloat4Codebook : kNormalFloat4Codebook;
  const Shape shape{context.get_attribute<int64_t>("N"), context.get_attribute<int64_t>("K")};
  const int64_t element_count = get_element_count(shape);
  const auto block_size = context.get_attribute<int64_t>("block_size");
  const int64_t block_count = count_blocks(element_count, block_size);
  const Tensor scales = reshape(get_float_input(context, 2), {block_count, 1});
  const Codebook steps = compute_code_steps(codebook);
  const auto decode = [=, bytes = context.input(1)](std::optional<double> level) {
    const Tensor stored_bytes = reshape(bytes, {1, count_blocks(element_count, 2)});
    const Tensor block_bytes = reshape_to_rows(
        resize_rows(stored_bytes, get_element_count(Shape{block_count, divide_evenly(block_size, 2)})), block_count);
    const Tensor table = Tensor::from_floats(level ? steps : codebook, {std::ssize(codebook)}) * level.value_or(1);
    const auto decode_blocks = [=](int64_t first_block, int64_t count) {
      const Tensor codes = unpack_bit_fields(block_bytes.slice(0, first_block, count), 4, count * block_size / 2, 2);
      return scales.slice(0, first_block, count) * reshape(gather(table, flip(codes, 1), 0), {count, block_size});
    };
    const Tensor blocks = make_deferred_tensor_by_rows(decode_blocks, block_count, {block_bytes, scales});
    return reshape(resize_rows(flatten(blocks, 0), element_count), shape);
  };
  const double max_level = 1 / std::ranges::min(steps);  // no element is clipped
  return {decode, -max_level, max_level, context.get_bool_attribute("transB", true)};
}

void matmul_bnb4(OperatorContext& context) {
  context.ignore_attribute("training_mode", "it only disables the prepacking of the weight");
  const Tensor weight = decode_weight(context.input(1), read_codebook_weight(context, 1));
  const Tensor& a = get_float_input(context, 0);
  context.set_output(matmul(a, weight, context.select_accumulator(a.type())));
}

// A table of 4-bit types has blocks along any axis. A uint8 table holds bit fields, with blocks along the last axis.
PackedWeight read_quantised_table(OperatorContext& context, int /*input_index*/) {
  const Tensor& table = context.input(0);
  const Tensor& scales = get_float_input(context, 2);
  const Tensor zero_points = context.optional_input(3);
  const int64_t bits = read_bits_attribute(context, "bits", 4);
  const int64_t block_size = read_int_attribute(context, "block_size", 128);
  const int axis = normalise_axis(read_int_attribute(context, "quantize_axis", 1), table.rank());
  require_rank(scales, table.rank(), "the scales");
  if (table.type() == DType::u8) {
    if (axis != table.rank() - 1) fail("quantize_axis must be the last axis of uint8 data, got {}", axis);
    Shape shape = table.shape();
    shape.back() *= 8 / bits;
    return make_packed_weight({shape, bits, block_size, table, scales, zero_points});
  }
  const auto decode = [=](std::optional<double> level) {
    const auto expand = [&](const Tensor& values) {
      return values ? expand_blocks(values, axis, block_size, table.size(axis)) : values;
    };
    const Tensor levels = level ? encode_tensor(Tensor::scalar(*level, DType::i8), DType::i8) : table;
    return dequantise_weight(levels.broadcast_to(table.shape()), expand(scales), expand(zero_points));
  };
  return {decode, get_dtype_info(table.type()).lowest, get_dtype_info(table.type()).highest};
}

void gather_block_quantised(OperatorContext& context) {
  const Tensor table = decode_weight(context.input(0), read_quantised_table(context, 0));
  context.set_output(gather(table, context.input(1), read_int_attribute(context, "gather_axis", 0)));
}

constexpr OperatorDefinition kPackedWeightOperators[] = {
    {1, {"MatMulNBits", matmul_n_bits, kContraction | kPackedWeight, {}, 1 << 1, read_n_bit_weight}, kMicrosoft},
    {1, {"MatMulBnb4", matmul_bnb4, kContraction | kPackedWeight, {}, 1 << 1, read_codebook_weight}, kMicrosoft},
    {1,
     {"GatherBlockQuantized", gather_block_quantised, kGather | kPackedWeight, {}, 1 << 0, read_quantised_table},
     kMicrosoft},
};

}  // namespace

PackedWeight make_packed_weight(BlockQuantisedMatrix matrix) {
  const double max_level = (1 << matrix.bits) - 1;
  const auto decode = [stored_matrix = std::move(matrix)](std::optional<double> level) {
    BlockQuantisedMatrix rows = stored_matrix;
    const int64_t row_count = divide_evenly(get_element_count(rows.shape), rows.shape.back());
    for (Tensor* values : {&rows.bytes, &rows.scales, &rows.zero_points}) *values = reshape_to_rows(*values, row_count);
    if (!rows.block_indices)
      require_shape(rows.scales, {row_count, count_blocks(rows.shape.back(), rows.block_size)}, "the scales");
    const auto decode_rows = [=](int64_t first_row, int64_t count) {
      return decode_matrix_rows(rows, level, first_row, count);
    };
    return reshape(make_deferred_tensor_by_rows(decode_rows, row_count, {rows.bytes, rows.scales, rows.zero_points}),
                   rows.shape);
  };
  return {decode, 0, max_level};
}

Tensor unpack_bit_fields(const Tensor& bytes, int64_t bits, int64_t row_count, int64_t field_count) {
  const int64_t row_bytes = divide_evenly(bytes.count(), row_count);
  const DType field_type = bits == 2 ? DType::u2 : bits == 4 ? DType::u4 : DType::u8;
  const Tensor fields(field_type, {row_count, row_bytes * (8 / bits)}, encode_tensor(bytes, DType::u8).buffer());
  return fields.slice(1, 0, field_count).with_type(DType::u8);
}

int64_t read_bits_attribute(OperatorContext& context, std::string_view name, int64_t default_value) {
  const int64_t bits = read_int_attribute(context, name, default_value);
  if (bits != 2 && bits != 4 && bits != 8) fail<Unsupported>("weights of {} bits are not supported", bits);
  return bits;
}

Tensor decode_weight(const Tensor& input, const PackedWeight& weight) {
  if (is_float(input.storage())) return input;
  const Tensor values = weight.decode(std::nullopt);
  return weight.is_transposed ? values.swap_axes(0, 1) : values;
}

std::span<const OperatorDefinition> get_packed_weight_operators() { return kPackedWeightOperators; }

}  // namespace tensorblame::onnx
