#pragma once

#include <cstdint>
#include <optional>

#include "tensor/tensor.h"

namespace tensorblame::onnx {

// Rows of bit fields, with one scale and one zero point for each block of consecutive fields.
struct PackedRows {
  Tensor bytes;        // [rows, bytes]; the low bits of a byte come first
  int64_t bits = 4;    // 2, 4 or 8
  Tensor scales;       // [rows, blocks]
  Tensor zero_points;  // broadcasts to `scales`
  int64_t block_size = 1;
  int64_t column_count = 0;
};

// Returns (field - zero point) * scale, as [rows, columns], in one pass. `level`, if set, replaces every field.
Tensor decode_packed_rows(const PackedRows& rows, std::optional<double> level);

}  // namespace tensorblame::onnx
