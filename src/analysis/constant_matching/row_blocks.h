#pragma once

#include <algorithm>

#include "kernels/deferred.h"

// Processes a weight in blocks of rows. Float64 arithmetic on the whole weight would need several times its memory.
namespace tensorblame {

inline int64_t get_rows_per_block(const Tensor& weight) {
  constexpr int64_t kElementsPerBlock = int64_t{1} << 18;
  constexpr int64_t kMinRowCount = 16;  // a cache line of a transposed float32 weight
  return std::min(std::max(kElementsPerBlock * weight.size(0) / weight.count(), kMinRowCount), weight.size(0));
}

inline Tensor get_row_block(const Tensor& weight, int64_t first_row) {
  if (weight.rank() == 0) return weight;
  const Tensor row_block = weight.slice(0, first_row, std::min(get_rows_per_block(weight), weight.size(0) - first_row));
  return is_expandable_by_panels(weight, 0) ? expand_view(row_block) : row_block;
}

// Calls `visit` with the corresponding row block of each weight.
template <class Visitor, class... OtherWeights>
void for_each_row_block(Visitor visit, const Tensor& weight, const OtherWeights&... other_weights) {
  if (weight.rank() == 0) return visit(weight, other_weights...);
  for (int64_t first_row = 0; first_row < weight.size(0); first_row += get_rows_per_block(weight))
    visit(get_row_block(weight, first_row), get_row_block(other_weights, first_row)...);
}

}  // namespace tensorblame
