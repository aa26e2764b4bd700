#include "kernels/labels.h"

#include "kernels/elementwise.h"
#include "kernels/indexing.h"
#include "kernels/tensor_manipulation.h"

namespace tensorblame {
namespace {

Tensor zero_where(const Tensor& mask, const Tensor& x) { return where(mask, Tensor::scalar(0, x.type()), x); }

}  // namespace

Labels::Labels(const Tensor& scores, const Tensor& target, const Tensor& class_weights, double ignore_index)
    : axis(scores.rank() > 1 ? 1 : 0),
      is_ignored(apply(BinaryOp::equal, target, Tensor::scalar(ignore_index))),
      classes(zero_where(is_ignored, target)),
      weights(zero_where(is_ignored,
                         class_weights ? gather(class_weights, classes, 0) : Tensor::scalar(1, scores.type()))) {}

Tensor Labels::compute_losses(const Tensor& log_probabilities) const {
  return zero_where(is_ignored,
                    -select(gather_elements(log_probabilities, unsqueeze(classes, axis), axis), axis, 0) * weights);
}

}  // namespace tensorblame
