#include <cmath>

#include "formats/onnx/ops/common.h"
#include "formats/onnx/ops/tables.h"
#include "kernels/convert.h"
#include "kernels/labels.h"
#include "kernels/reduce.h"
#include "kernels/tensor_manipulation.h"

namespace tensorblame::onnx {
namespace {

Tensor sum_all_elements(const Tensor& x) { return reshape(reduce_all(Reduction::sum, x), {}); }

void set_loss_output(OperatorContext& context, const Tensor& log_probabilities) {
  enum class LossReduction : uint8_t { mean, sum, none };
  require_min_rank(log_probabilities, 2, "the input");
  Shape target_shape = log_probabilities.shape();
  target_shape.erase(target_shape.begin() + 1);
  require_shape(context.input(1), target_shape, "the target");
  const std::optional<int64_t> ignore_index = context.find_attribute<int64_t>("ignore_index");
  const Labels labels(log_probabilities, context.input(1), context.optional_input(2),
                      ignore_index ? static_cast<double>(*ignore_index) : NAN);
  const Tensor losses = labels.compute_losses(log_probabilities);
  const auto reduction_mode = read_enum_attribute<LossReduction>(
      context, "reduction",
      {{"mean", LossReduction::mean}, {"sum", LossReduction::sum}, {"none", LossReduction::none}});
  if (reduction_mode == LossReduction::none) return context.set_output(losses);
  context.set_output(reduction_mode == LossReduction::sum
                         ? sum_all_elements(losses)
                         : sum_all_elements(losses) / sum_all_elements(labels.weights));
}

void run_nll_loss(OperatorContext& context) { set_loss_output(context, get_float_input(context, 0)); }

void cross_entropy(OperatorContext& context) {
  const Tensor log_probabilities = log_softmax(get_float_input(context, 0), 1);
  set_loss_output(context, log_probabilities);
  context.set_output(1, log_probabilities);
}

constexpr OperatorDefinition kLossOperators[] = {
    {12, {"NegativeLogLikelihoodLoss", run_nll_loss, kReduction}},
    {12, {"SoftmaxCrossEntropyLoss", cross_entropy, kReduction}},
};

}  // namespace

std::span<const OperatorDefinition> get_loss_operators() { return kLossOperators; }

}  // namespace tensorblame::onnx
