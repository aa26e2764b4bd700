// ONNX Runtime's layer normalisations that are fused with a residual sum, an embedding or a gate.
#include "formats/onnx/ops/common.h"
#include "formats/onnx/ops/tables.h"
#include "kernels/activation.h"
#include "kernels/convert.h"
#include "kernels/dequantise.h"
#include "kernels/elementwise.h"
#include "kernels/indexing.h"
#include "kernels/norms.h"
#include "kernels/reduce.h"
#include "kernels/tensor_manipulation.h"

namespace tensorblame::onnx {
namespace {

double read_fused_epsilon(OperatorContext& context) { return read_float_attribute(context, "epsilon", 1e-12F); }

template <bool subtract_mean>
void run_skip_layer_normalisation(OperatorContext& context) {
  const int bias_index = subtract_mean ? 4 : 3;
  const Tensor& x = get_float_input(context, 0);
  Tensor sum = x + context.input(1).broadcast_to(x.shape());
  if (context.has_input(bias_index)) sum = sum + context.input(bias_index);
  const double epsilon = read_fused_epsilon(context);
  context.set_output(normalise(sum, {.epsilon = epsilon,
                                     .subtract_mean = subtract_mean,
                                     .scale = context.input(2),
                                     .bias = subtract_mean ? context.optional_input(3) : Tensor()}));
  context.set_output(3, sum);
  if (!context.is_output_used(1) && !context.is_output_used(2)) return;
  auto [mean, variance] = compute_moments(sum, Shape{-1});
  if (!subtract_mean) {
    variance = variance + mean * mean;
    mean = full(mean.shape(), 0, DType::f32);
  }
  context.set_output(1, mean.with_type(DType::f32));
  context.set_output(2, reciprocal_sqrt(variance + epsilon).with_type(DType::f32));
}

// Converts the stored elements of input `input_index`, or some of its rows, to real values.
using ParameterDecoder = Tensor (*)(const OperatorContext& context, size_t input_index, const Tensor& elements);

// Sets the normalised embedding and the unmasked token counts, and returns the embedding before normalisation.
// `positions` may be empty.
Tensor set_embedding_outputs(OperatorContext& context, ParameterDecoder decode, const Tensor& positions) {
  context.ignore_attribute("mask_index_type", "it serves only shape inference");
  const Tensor& token_ids = context.input(0);
  require_rank(token_ids, 2, "the token ids");
  const auto look_up_rows = [&](int table_index, const Tensor& ids) {
    return decode(context, table_index, gather(context.input(table_index), ids, 0));
  };
  Tensor sum = look_up_rows(2, token_ids) + look_up_rows(3, positions ? positions : iota(token_ids.size(1)));
  if (context.has_input(1)) sum = sum + look_up_rows(4, context.input(1));
  context.set_output(normalise(sum, {.epsilon = read_fused_epsilon(context),
                                     .scale = decode(context, 5, context.input(5)),
                                     .bias = decode(context, 6, context.input(6))}));
  const Tensor mask = context.has_input(7) ? context.input(7) : full(token_ids.shape(), 0, DType::i32);
  const Tensor is_unmasked = cast(apply(BinaryOp::equal, mask, Tensor::scalar(1)), DType::i32);
  context.set_output(1, select(reduce(Reduction::sum, is_unmasked, Shape{1}), 1, 0));
  return sum;
}

void run_embed_layer_normalisation(OperatorContext& context) {
  get_float_input(context, 2);
  const auto keep_elements = [](const OperatorContext&, size_t, const Tensor& elements) { return elements; };
  context.set_output(2, set_embedding_outputs(context, keep_elements, context.optional_input(8)));
}

// The word, position and segment tables, and the scale and bias of the normalisation.
constexpr QuantisedOperand kQuantisedEmbeddingWeights[] = {
    {2, 8, 13}, {3, 9, 14}, {4, 10, 15}, {5, 11, 16}, {6, 12, 17}};

Tensor dequantise_embedding_weight(const OperatorContext& context, size_t input_index, const Tensor& levels) {
  const QuantisedOperand& operand =
      kQuantisedEmbeddingWeights[input_index - kQuantisedEmbeddingWeights[0].levels_index];
  return dequantise(levels, reshape(get_float_input(context, static_cast<int>(operand.scale_index)), {}),
                    reshape(context.input(static_cast<int>(operand.zero_point_index)), {}));
}

void run_quantised_embed_layer_normalisation(OperatorContext& context) {
  set_embedding_outputs(context, dequantise_embedding_weight, {});
}

// Normalises each group of as many features as the scale has.
void run_gated_rms_normalisation(OperatorContext& context) {
  const Tensor& x = get_float_input(context, 0);
  const Tensor& scale = context.input(1);
  const Tensor& gate = context.input(2);
  require_shape(gate, x.shape(), "the gate");
  const Tensor groups =
      reshape(x, {count_elements_in_axes(x, 0, x.rank() - 1), divide_evenly(x.size(-1), scale.count()), scale.count()});
  const Tensor normalised =
      normalise(groups, {.epsilon = read_epsilon_attribute(context), .subtract_mean = false, .scale = scale});
  const bool is_swish =
      read_enum_attribute<bool>(context, "activation", {{"silu", true}, {"swish", true}, {"sigmoid", false}});
  context.set_output(reshape(normalised, x.shape()) * (is_swish ? swish(gate, 1) : apply(UnaryOp::sigmoid, gate)));
}

constexpr OperatorDefinition kTransformerNormOperators[] = {
    {1, {"SkipLayerNormalization", run_skip_layer_normalisation<true>, kReduction}, kMicrosoft},
    {1, {"SkipSimplifiedLayerNormalization", run_skip_layer_normalisation<false>, kReduction}, kMicrosoft},
    {1, {"EmbedLayerNormalization", run_embed_layer_normalisation, kReduction}, kMicrosoft},
    {1,
     {"QEmbedLayerNormalization", run_quantised_embed_layer_normalisation, kReduction, kQuantisedEmbeddingWeights},
     kMicrosoft},
    {1, {"GatedRMSNorm", run_gated_rms_normalisation, kReduction}, kMicrosoft},
};

}  // namespace

std::span<const OperatorDefinition> get_transformer_norm_operators() { return kTransformerNormOperators; }

}  // namespace tensorblame::onnx
