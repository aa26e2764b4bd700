#pragma once

#include <cstdint>
#include <string>

namespace tensorblame {

// Totals for the weights of a file that share one encoding.
struct WeightEncoding {
  std::string name;  // "4-bit palette"
  int64_t tensor_count = 0;
  int64_t element_count = 0;  // after decoding
  int64_t byte_count = 0;     // including lookup tables, scales and masks
  int64_t pruned_count = 0;   // elements that a sparsity mask removes
};

}  // namespace tensorblame
