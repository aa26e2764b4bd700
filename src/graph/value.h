#pragma once

#include <memory>
#include <utility>
#include <vector>

#include "tensor/tensor.h"

namespace tensorblame {

// The value on a graph edge: a tensor, a list of tensors, or empty (an absent optional).
struct Value {
  Tensor tensor;
  std::shared_ptr<const std::vector<Tensor>> list;

  Value() = default;
  Value(Tensor single_tensor)
      : tensor(std::move(single_tensor)) {}  // NOLINT(google-explicit-constructor): operators return tensors
  explicit Value(std::vector<Tensor> items);

  explicit operator bool() const { return tensor || list; }
};

// Returns the tensor in `value`, or the concatenated elements of a tensor list.
Tensor flatten_value(const Value& value);

}  // namespace tensorblame
