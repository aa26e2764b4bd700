// Random operators.
#include "formats/coreml/ops/common.h"
#include "formats/coreml/ops/tables.h"
#include "formats/distributions.h"
#include "kernels/convert.h"
#include "kernels/elementwise.h"
#include "kernels/reduce.h"

namespace tensorblame::coreml {
namespace {

void set_random_output(OperatorContext& context, const Tensor& values) {
  context.set_output(cast(values, static_cast<DType>(context.get_attribute<int64_t>("result_type"))));
}

void run_random_normal(OperatorContext& context) {
  const Tensor draw = draw_standard_normal(context, to_ints(context.input(0)));
  set_random_output(context,
                    draw * context.get_attribute<double>("stddev", 1) + context.get_attribute<double>("mean", 0));
}

void run_random_uniform(OperatorContext& context) {
  const auto low = context.get_attribute<double>("low", 0);
  const auto high = context.get_attribute<double>("high", 1);
  set_random_output(context, draw_unit_uniform(context, to_ints(context.input(0))) * (high - low) + low);
}

void run_random_bernoulli(OperatorContext& context) {
  const Tensor probability = Tensor::scalar(context.get_attribute<double>("prob", 0.5));
  set_random_output(context, draw_bernoulli(context, probability.broadcast_to(to_ints(context.input(0)))));
}

void run_random_categorical(OperatorContext& context) {
  const Tensor& x = context.input(0);
  const auto mode = context.get_attribute<std::string>("mode", "logits");
  if (mode != "logits" && mode != "probs") fail<Unsupported>("the mode \"{}\" is not supported", mode);
  require_min_rank(x, 1, "the input");
  const Tensor weights = mode == "logits" ? softmax(x, x.rank() - 1) : x;
  set_random_output(context, draw_classes(context, weights, context.get_attribute<int64_t>("size", 1)));
}

constexpr OperatorDefinition kRandomOperators[] = {
    {15, {"random_normal", run_random_normal, kRandom}, "shape", true},
    {15, {"random_uniform", run_random_uniform, kRandom}, "shape", true},
    {15, {"random_bernoulli", run_random_bernoulli, kRandom | kDiscontinuous}, "shape", true},
    {15, {"random_categorical", run_random_categorical, kRandom | kDiscontinuous}, "x", true},
};

}  // namespace

std::span<const OperatorDefinition> get_random_operators() { return kRandomOperators; }

}  // namespace tensorblame::coreml
