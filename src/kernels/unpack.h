#pragma once

#include "tensor/tensor.h"

// Decompression of palettised and sparse weights. A result retains the storage type of its values, so float16 remains
// two bytes per element. Large results are deferred: see kernels/deferred.h.
namespace tensorblame {

// Unsigned integers of 1 to 8 bits each, packed least significant bit first.
struct PackedCodes {
  Tensor stream;  // uint8 or uint4
  int bits = 8;
};

// `palettes` is [count, entries]; each palette decodes an equal-length run of `indices`.
Tensor decode_palettised(const PackedCodes& indices, const Tensor& palettes, const Shape& shape);
// Scatters `values` in order to the positions where `mask` is nonzero. Other elements are zero.
Tensor expand_sparse(const PackedCodes& mask, const Tensor& values, const Shape& shape);
// Returns the elements of `dense` where `mask` is nonzero: the inverse of `expand_sparse`.
Tensor extract_masked_values(const PackedCodes& mask, const Tensor& dense);

}  // namespace tensorblame
