#pragma once

#include "tensor/tensor.h"

namespace tensorblame {

// The target classes of a loss. Each tensor has the shape of `target`.
struct Labels {
  // `class_weights` may be empty. A target equal to `ignore_index` (NaN for none) has weight 0.
  Labels(const Tensor& scores, const Tensor& target, const Tensor& class_weights, double ignore_index);

  // Returns the weighted negative log-likelihood of each target.
  Tensor compute_losses(const Tensor& log_probabilities) const;

  int64_t axis;  // class axis of `scores`
  Tensor is_ignored;
  Tensor classes;
  Tensor weights;
};

}  // namespace tensorblame
