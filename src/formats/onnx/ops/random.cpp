#include "formats/onnx/ops/random.h"

#include "formats/distributions.h"
#include "formats/onnx/ops/common.h"
#include "formats/onnx/ops/tables.h"
#include "kernels/convert.h"
#include "kernels/reduce.h"
#include "kernels/tensor_manipulation.h"

namespace tensorblame::onnx {
namespace {

Tensor draw_normal_tensor(OperatorContext& context, const Shape& shape) {
  const double scale = read_float_attribute(context, "scale", 1);
  return draw_standard_normal(context, shape) * scale + read_float_attribute(context, "mean", 0);
}

Tensor draw_uniform_tensor(OperatorContext& context, const Shape& shape) {
  const double low = read_float_attribute(context, "low", 0);
  return draw_unit_uniform(context, shape) * (read_float_attribute(context, "high", 1) - low) + low;
}

template <Tensor (*draw)(OperatorContext&, const Shape&)>
void run_random(OperatorContext& context) {
  const Tensor values = draw(context, context.get_attribute<Shape>("shape"));
  context.set_output(cast(values, read_dtype_attribute(context, "dtype", DType::f32)));
}

template <Tensor (*draw)(OperatorContext&, const Shape&)>
void run_random_like(OperatorContext& context) {
  const Tensor& x = context.input(0);
  context.set_output(cast(draw(context, x.shape()), read_dtype_attribute(context, "dtype", x.type())));
}

void run_bernoulli(OperatorContext& context) {
  const Tensor& probabilities = get_float_input(context, 0);
  // The specification's text gives 1 with probability p, and its function body with probability 1 - p.
  const Tensor is_one = context.precision().spec_variant == 0
                            ? draw_bernoulli(context, probabilities)
                            : apply(BinaryOp::less, probabilities, draw_unit_uniform(context, probabilities.shape()));
  context.set_output(cast(is_one, read_dtype_attribute(context, "dtype", probabilities.type())));
}

void run_multinomial(OperatorContext& context) {
  const Tensor& logits = get_float_input(context, 0);
  require_rank(logits, 2, "the input");
  const Tensor classes = draw_classes(context, softmax(logits, 1), read_int_attribute(context, "sample_size", 1));
  context.set_output(cast(classes, read_dtype_attribute(context, "dtype", DType::i32)));
}

// Applies dropout to `x` and sets the mask output. The training flag follows the ratio, at `ratio_index`.
Tensor apply_dropout(OperatorContext& context, const Tensor& x, int ratio_index) {
  context.ignore_attribute("ratio", "before opset 12, nothing is dropped");
  const bool is_training = context.has_input(ratio_index + 1) && to_int(context.input(ratio_index + 1)) != 0;
  const double ratio = context.has_input(ratio_index) ? to_float(context.input(ratio_index)) : 0.5;
  if (!is_training || ratio == 0) {
    context.ignore_attribute("seed", "nothing is dropped at inference");
    context.set_output(1, full(x.shape(), 1, DType::boolean));
    return x;
  }
  const DropoutResult result = drop_elements(context, x, ratio);
  context.set_output(1, result.is_retained);
  return result.output;
}

void dropout(OperatorContext& context) { context.set_output(apply_dropout(context, context.input(0), 1)); }

void dropout_7(OperatorContext& context) {
  dropout(context);
  context.set_output(1, full(context.input(0).shape(), 1, context.input(0).type()));
}

void bias_dropout(OperatorContext& context) {
  const Tensor y = apply_dropout(context, get_float_input(context, 0) + context.input(1), 3);
  context.set_output(context.has_input(2) ? y + context.input(2) : y);
}

bool may_drop_elements(const Graph& graph, const Node& node) {
  if (node.op == nullptr || (node.op->run != dropout && node.op->run != bias_dropout)) return false;
  const size_t ratio_index = node.op->run == dropout ? 1 : 3;
  const auto has_input = [&](size_t index) { return index < node.inputs.size() && node.inputs[index] != kNoValue; };
  const auto is_zero = [&](size_t index) {
    const Tensor constant = has_input(index) ? graph.values[node.inputs[index]].constant : Tensor();
    return constant && constant.count() == 1 && to_float(constant) == 0;
  };
  return has_input(ratio_index + 1) && !is_zero(ratio_index) && !is_zero(ratio_index + 1);
}

constexpr OperatorDefinition kRandomOperators[] = {
    {1, {"RandomNormal", run_random<draw_normal_tensor>, kRandom}},
    {1, {"RandomUniform", run_random<draw_uniform_tensor>, kRandom}},
    {1, {"RandomNormalLike", run_random_like<draw_normal_tensor>, kRandom}},
    {1, {"RandomUniformLike", run_random_like<draw_uniform_tensor>, kRandom}},
    {15, {"Bernoulli", run_bernoulli, kRandom | kDiscontinuous | kHasSpecVariants}},
    {7, {"Multinomial", run_multinomial, kRandom | kDiscontinuous}},
    {6, {"Dropout", run_in_test_mode<dropout_7>, kAlias | kDataMovement}},
    {7, {"Dropout", dropout_7, kAlias | kDataMovement}},
    {10, {"Dropout", dropout, kAlias | kDataMovement}},
    {1, {"BiasDropout", bias_dropout}, kMicrosoft},
};

}  // namespace

void mark_active_dropouts(Graph& model) {
  for (Node& node : model.nodes) {
    if (may_drop_elements(model, node)) node.traits = kRandom;
  }
}

std::span<const OperatorDefinition> get_random_operators() { return kRandomOperators; }

}  // namespace tensorblame::onnx
