#pragma once

#include "executor/operator_context.h"
#include "graph/packed_weight.h"

namespace tensorblame::onnx {

// A matrix of unsigned bit fields, least significant bits first, with a scale for each block of a row.
struct BlockQuantisedMatrix {
  Shape shape;  // of the decoded weight; the last axis is a row
  int64_t bits = 4;
  int64_t block_size = 0;
  // The next three tensors may have any shape that divides evenly into the rows.
  Tensor bytes;
  Tensor scales;
  Tensor zero_points;    // floats, or bit fields like `bytes`; if empty, 2^(bits - 1)
  Tensor block_indices;  // the block of each column; if empty, blocks are contiguous
};

PackedWeight make_packed_weight(BlockQuantisedMatrix matrix);

// Returns the first `field_count` bit fields of each of the `row_count` rows of `bytes`, least significant bits first.
Tensor unpack_bit_fields(const Tensor& bytes, int64_t bits, int64_t row_count, int64_t field_count);

// Returns the field width in attribute `name`. Throws unless it is 2, 4 or 8.
int64_t read_bits_attribute(OperatorContext& context, std::string_view name, int64_t default_value);

// Returns `weight` as floats, or `input`, from which it was read, if the analysis has substituted a float weight.
Tensor decode_weight(const Tensor& input, const PackedWeight& weight);

}  // namespace tensorblame::onnx
