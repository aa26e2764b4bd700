#pragma once

#include "formats/ggml/element_types.h"
#include "graph/packed_weight.h"
#include "tensor/tensor.h"

// Conversions between floats and quantised blocks. `bytes` is a row-major uint8 tensor whose last axis contains whole
// blocks of `type`.
namespace tensorblame::ggml {

// Returns float32 values, deferred if they are many: see kernels/deferred.h.
Tensor decode_blocks(const Tensor& bytes, const ElementType& type);

PackedWeight describe_packed_weight(const Tensor& bytes, const ElementType& type);

// Symmetric quantisation of each block of a row, in float32 arithmetic.
struct BlockQuantiser {
  int64_t block_size = 32;
  float max_level = 127;
  bool has_half_scale = true;  // the levels are computed with the exact scale, which is then stored as float16
  // If true, elements are multiplied by 1 / (maximum / max_level), and otherwise by max_level / maximum. The two
  // products differ by an ULP, which decides a near-tie.
  bool inverts_scale = false;
};

// Returns the values that `quantiser` represents `x` by.
Tensor fake_quantise_blocks(const Tensor& x, const BlockQuantiser& quantiser);

}  // namespace tensorblame::ggml
