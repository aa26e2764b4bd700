#pragma once

#include <optional>

#include "tensor/tensor.h"
#include "tensorblame/diagnostic.h"

namespace tensorblame {

// A boolean or additive mask of shape [..., queries, keys] or [keys], in which each query sees one range of keys that
// moves with the query.
struct WindowMask {
  int64_t max_offset = 0;              // of a visible key's index from its query's index
  std::optional<int64_t> window_size;  // nullopt if every earlier key is visible
  Tensor visible_value;
  Tensor hidden_value;

  Tensor generate(const Shape& shape) const;
};

// Returns nullopt unless the result generates `tensor` exactly.
std::optional<WindowMask> fit_window_mask(const Tensor& tensor);

// Returns the value of a `difference` field.
Diagnostic describe_window_mismatch(std::optional<int64_t> window_size, std::optional<int64_t> reference_window_size);

// Returns the value of a `difference` field if both tensors are masks that differ only in their windows.
std::optional<Diagnostic> find_window_relation(const Tensor& expected, const Tensor& actual);

}  // namespace tensorblame
