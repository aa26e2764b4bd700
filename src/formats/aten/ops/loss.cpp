// Losses, and their gradients.
#include "formats/aten/ops/common.h"
#include "kernels/indexing.h"
#include "kernels/labels.h"

namespace tensorblame::aten {
namespace {

constexpr int64_t kReductionNone = 0;  // PyTorch's values of "reduction"; sum is 2
constexpr int64_t kReductionMean = 1;

Tensor sum_to_scalar(const Tensor& x) { return reshape(reduce_all(Reduction::sum, x), {}); }

Tensor make_count_scalar(const Tensor& x) { return Tensor::scalar(static_cast<double>(x.count())); }

Tensor reduce_losses(Args& args, const Tensor& losses, const Tensor& divisor) {
  const int64_t reduction = args.get_int("reduction");
  if (reduction == kReductionNone) return losses;
  if (reduction == kReductionMean) return sum_to_scalar(losses) / divisor;
  return sum_to_scalar(is_float(losses.type()) ? losses : losses.with_type(DType::i64));
}

Labels get_labels(Args& args, const Tensor& scores) {
  const Tensor target = args.get_tensor("target");
  const double ignore_index = args.get_float("ignore_index");
  return {scores, target, args.has_argument("weight") ? args.get_tensor("weight") : Tensor(), ignore_index};
}

Results run_nll_loss_forward(Args& args) {
  const Labels labels = get_labels(args, args.get_first_tensor());
  const Tensor weight = sum_to_scalar(labels.weights);
  const bool is_unused = args.get_int("reduction") == kReductionNone && args.get_first_tensor().rank() > 1;
  return {reduce_losses(args, labels.compute_losses(args.get_first_tensor()), weight),
          is_unused ? make_scalar_like(weight, 0) : weight};
}

Results run_nll_loss(Args& args) { return run_nll_loss_forward(args).tensors.front(); }

Results run_nll_loss_backward(Args& args) {
  const Tensor scores = args.get_tensor("self");
  const Labels labels = get_labels(args, scores);
  const Tensor weight = args.get_tensor("total_weight");
  const Tensor gradient =
      args.get_int("reduction") == kReductionMean ? args.get_first_tensor() / weight : args.get_first_tensor();
  const Tensor terms = mask_to_zero(labels.is_ignored, -gradient * labels.weights);
  return scatter_elements(full(scores.shape(), 0, scores.type()), unsqueeze(labels.classes, labels.axis),
                          unsqueeze(terms, labels.axis), labels.axis, ScatterReduction::replace);
}

Results run_cross_entropy(Args& args) {
  const Tensor x = args.get_first_tensor();
  const int64_t axis = x.rank() > 1 ? 1 : 0;
  const Tensor log_probabilities = log_softmax(x, axis);
  const double smoothing = args.get_float("label_smoothing");
  const double uniform_probability = smoothing / static_cast<double>(x.size(axis));
  const auto compute_soft_losses = [&](const Tensor& probabilities) {
    const Tensor weighted_target = args.has_argument("weight")
                                       ? probabilities * align_to_axis(args.get_tensor("weight"), axis, x.rank())
                                       : probabilities;
    return -select(sum(log_probabilities * weighted_target, {axis}), axis, 0);
  };
  if (const Tensor target = args.get_tensor("target"); is_float(target.type())) {
    args.ignore_argument("ignore_index", "applies to class indices, not to probabilities");
    const Tensor losses = compute_soft_losses(target * (1 - smoothing) + uniform_probability);
    return reduce_losses(args, losses, make_count_scalar(losses));
  }
  const Labels labels = get_labels(args, x);
  Tensor losses = labels.compute_losses(log_probabilities);
  if (smoothing > 0)
    losses = losses * (1 - smoothing) +
             mask_to_zero(labels.is_ignored, compute_soft_losses(make_scalar_like(x, uniform_probability)));
  return reduce_losses(args, losses, sum_to_scalar(labels.weights));
}

Tensor compute_residuals(Args& args) {
  const DType type = args.get_promoted_type({"self", "target"});
  const Tensor difference = args.get_tensor_as("self", type) - args.get_tensor_as("target", type);
  return is_float(type) ? difference : wrap_to(difference, type);
}

Results run_mse_loss(Args& args) {
  const Tensor error = compute_residuals(args);
  return reduce_losses(args, error * error, make_count_scalar(error));
}

Results run_l1_loss(Args& args) {
  const Tensor error = compute_residuals(args);
  return reduce_losses(args, apply(UnaryOp::abs, error), make_count_scalar(error));
}

Results run_mse_loss_backward(Args& args) {
  const Tensor gradient = compute_residuals(args) * args.get_first_tensor() * 2;
  return args.get_int("reduction") == kReductionMean ? gradient / make_count_scalar(gradient) : gradient;
}

constexpr OperatorDefinition kLossOperators[] = {
    {"nll_loss nll_loss_nd", run_nll_loss, kReduction},
    {"nll_loss_forward", run_nll_loss_forward, kReduction},
    {"nll_loss_backward", run_nll_loss_backward},
    {"cross_entropy_loss", run_cross_entropy, kReduction},
    {"mse_loss", run_mse_loss, kReduction},
    {"mse_loss_backward", run_mse_loss_backward},
    {"l1_loss", run_l1_loss, kReduction},
};

}  // namespace

std::span<const OperatorDefinition> get_loss_operators() { return kLossOperators; }

}  // namespace tensorblame::aten
