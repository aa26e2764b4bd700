#pragma once

#include <optional>

#include "analysis/root_cause/constants/decoded_operand.h"

// Finds how the elements of a constant were rearranged. A sample proposes each result, and the whole tensor confirms
// it.
namespace tensorblame {

// Within each head, the two halves become adjacent pairs, or the reverse if `is_inverse`.
struct RotaryOrder {
  int axis = 0;
  int64_t head_size = 0;
  bool is_inverse = false;

  // Returns the source index for each of `size` indices.
  Shape list_indices(int64_t size) const;
  Tensor apply(const Tensor& tensor) const;
};

// Block i of the result is block `blocks[i]` of the source. The order repeats along a longer axis.
struct BlockOrder {
  int axis = 0;
  int64_t block_size = 0;
  Shape blocks;

  Tensor apply(const Tensor& tensor) const;
};

struct RotaryPermutation {
  RotaryOrder order;
  int64_t head_count = 0;  // the other heads are unchanged
};

// In each function, `expected` has the shape of `operand.values`, and `operand` does not encode it.
std::optional<RotaryPermutation> find_rotary_permutation(const Tensor& expected, const DecodedOperand& operand);
// Returns the order with the largest blocks.
std::optional<BlockOrder> find_block_order(const Tensor& expected, const DecodedOperand& operand);
// Returns the axes of `expected`, outermost first, in whose order `operand` stores the elements.
std::optional<Shape> find_memory_order(const Tensor& expected, const DecodedOperand& operand);

}  // namespace tensorblame
