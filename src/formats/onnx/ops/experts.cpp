#include <cmath>

#include "formats/onnx/ops/common.h"
#include "formats/onnx/ops/packed_weights.h"
#include "formats/onnx/ops/tables.h"
#include "kernels/activation.h"
#include "kernels/convert.h"
#include "kernels/ordering.h"
#include "kernels/reduce.h"
#include "kernels/tensor_manipulation.h"

// ONNX Runtime's fused mixtures of experts.
namespace tensorblame::onnx {
namespace {

struct ExpertProjection {
  Tensor weights;  // [experts, outputs, inputs]; empty if the projection is absent
  Tensor biases;   // [experts, outputs]; may be empty
};

struct ExpertRouting {
  Tensor experts;  // [tokens, k]
  Tensor weights;  // [tokens, k]
};

// Weights each of the two `experts` by a softmax over the logits that are within a relative margin of its own.
Tensor compute_sparse_mixer_weights(Tensor logits, const Tensor& experts) {
  constexpr double kRelativeMargin = 0.02;  // twice the router jitter of Phi-3.5-MoE, which the kernel hard-codes
  if (experts.size(1) != 2) fail("use_sparse_mixer requires k=2, got {}", experts.size(1));
  const Tensor excluded = Tensor::scalar(-HUGE_VAL, logits.type());
  std::vector<Tensor> weights;
  for (int64_t rank = 0; rank < 2; ++rank) {
    const Tensor expert = experts.slice(1, rank, 1);
    const Tensor selected_logit = gather_elements(logits, expert, 1);
    const Tensor margin = apply(BinaryOp::maximum, apply(UnaryOp::abs, logits), selected_logit) * kRelativeMargin;
    const Tensor near_logits = where(apply(BinaryOp::less, margin, selected_logit - logits), excluded, logits);
    weights.push_back(gather_elements(softmax(near_logits, 1), expert, 1));
    logits = where(apply(BinaryOp::equal, iota(logits.size(1)), expert), excluded, logits);
  }
  return concatenate(weights, 1);
}

ExpertRouting route_tokens(OperatorContext& context, const Tensor& logits) {
  const int64_t k = read_int_attribute(context, "k", 1);
  // Among equal logits, the CUDA kernel selects the first expert and the CPU kernel the last.
  const Tensor experts = context.precision().spec_variant == 0
                             ? find_top_k_indices(logits, 1, k, true)
                             : -find_top_k_indices(flip(logits, 1), 1, k, true) + (logits.size(1) - 1.0);
  const bool is_normalised = context.get_bool_attribute("normalize_routing_weights");
  if (context.get_bool_attribute("use_sparse_mixer")) return {experts, compute_sparse_mixer_weights(logits, experts)};
  return {experts, is_normalised ? softmax(gather_elements(logits, experts, 1), 1)
                                 : gather_elements(softmax(logits, 1), experts, 1)};
}

// Computes an expert's hidden values from its first projection and its third, which may be empty.
using ExpertActivation = std::function<Tensor(const Tensor& first, const Tensor& third)>;

ExpertActivation read_expert_activation(OperatorContext& context) {
  const double alpha = read_float_attribute(context, "activation_alpha", 1);
  const double beta = read_float_attribute(context, "activation_beta", 0);
  const double limit = read_float_attribute(context, "swiglu_limit", HUGE_VALF);
  const bool is_concatenated = read_int_attribute(context, "swiglu_fusion", 0) == 2;
  using Function = Tensor (*)(const Tensor&);
  const auto function =
      read_enum_attribute<Function>(context, "activation_type",
                                    {{"relu", relu},
                                     {"gelu", [](const Tensor& x) { return apply(UnaryOp::gelu_tanh, x); }},
                                     {"silu", [](const Tensor& x) { return swish(x, 1); }},
                                     {"identity", [](const Tensor& x) { return x; }},
                                     {"swiglu", nullptr}});
  return [=](const Tensor& first, const Tensor& third) {
    if (function != nullptr) return third ? function(first) * third : function(first);
    const auto select_half = [&](int64_t index) {
      const int64_t size = divide_evenly(first.size(1), 2);
      return is_concatenated ? first.slice(1, index * size, size) : first.slice(1, index, size, 2);
    };
    return swish(clamp(third ? first : select_half(0), -HUGE_VAL, limit), alpha) *
           (clamp(third ? third : select_half(1), -limit, limit) + beta);
  };
}

void mix_experts(OperatorContext& context, const ExpertProjection& first, const ExpertProjection& second,
                 const ExpertProjection& third) {
  const Tensor& x = get_float_input(context, 0);
  require_min_rank(x, 2, "the input");
  const Tensor tokens = flatten(x, x.rank() - 1);
  const Tensor& logits = get_float_input(context, 1);
  require_shape(logits, {tokens.size(0), first.weights.size(0)}, "the router's logits");
  const ExpertRouting routing = route_tokens(context, logits);
  const ExpertActivation activation = read_expert_activation(context);
  Tensor result = full(tokens.shape(), 0, x.type());
  for (int64_t expert = 0; expert < logits.size(1); ++expert) {
    const Tensor routes =
        nonzero(apply(BinaryOp::equal, routing.experts, make_int_vector(Shape{expert}))).swap_axes(0, 1);
    if (routes.count() == 0) continue;
    const auto project = [&](const Tensor& rows, const ExpertProjection& projection) {
      if (!projection.weights) return Tensor();
      return matmul(rows, select(projection.weights, 0, expert).swap_axes(0, 1), context.select_accumulator(x.type()),
                    projection.biases ? select(projection.biases, 0, expert) : Tensor());
    };
    const Tensor token_indices = routes.slice(1, 0, 1);
    const Tensor rows = gather_slices(tokens, token_indices, 0);
    const Tensor outputs = project(activation(project(rows, first), project(rows, third)), second);
    result = scatter_slices(result, token_indices, outputs * unsqueeze(gather_slices(routing.weights, routes, 0), 1),
                            ScatterReduction::add);
  }
  context.set_output(reshape(result, x.shape()));
}

// Older files declare the shape [experts, inputs, outputs] for the same memory layout.
Tensor reshape_expert_weights(const Tensor& weights, int64_t input_size) {
  require_rank(weights, 3, "the experts' weights");
  return reshape(weights, {weights.size(0), divide_evenly(weights.size(1) * weights.size(2), input_size), input_size});
}

void run_experts(OperatorContext& context) {
  const int64_t hidden_size = context.input(0).size(-1);
  const int64_t inner_size = reshape_expert_weights(context.input(4), hidden_size).size(1);
  const auto read_projection = [&](int index, int64_t input_size) {
    return ExpertProjection{reshape_expert_weights(context.input(index), input_size),
                            context.optional_input(index + 1)};
  };
  mix_experts(context, read_projection(2, hidden_size), read_projection(4, inner_size),
              context.has_input(6) ? read_projection(6, hidden_size) : ExpertProjection());
}

// Each projection has its weights, scales and biases at consecutive inputs. The zero points follow all three.
PackedWeight read_expert_weights(OperatorContext& context, int input_index) {
  const int projection_index = (input_index - 2) / 3;
  const Tensor& bytes = context.input(input_index);
  const Tensor& scales = get_float_input(context, input_index + 1);
  require_min_rank(scales, 2, "the scales");
  const int64_t bits = read_bits_attribute(context, fmt::format("fc{}_expert_weight_bits", projection_index + 1),
                                           read_int_attribute(context, "expert_weight_bits", 4));
  const int64_t column_count = divide_evenly(bytes.count(), count_elements_in_axes(scales, 0, 2)) * (8 / bits);
  const int64_t block_size = read_int_attribute(context, "block_size", 0);
  Tensor zero_points = context.optional_input(11 + projection_index);
  // With one scale for each row, the zero points of consecutive rows share a byte.
  if (zero_points && zero_points.rank() == 2)
    zero_points = cast(unpack_bit_fields(zero_points, bits, scales.size(0), scales.size(1)), DType::f32);
  return make_packed_weight({{scales.size(0), scales.size(1), column_count},
                             bits,
                             scales.rank() > 2 && scales.size(2) > 1 ? block_size : column_count,
                             bytes,
                             scales,
                             zero_points});
}

void run_quantised_experts(OperatorContext& context) {
  context.ignore_attribute("accuracy_level", "it lets a runtime compute less precisely than the graph says");
  read_enum_attribute<bool>(context, "quant_type", {{"int", true}});
  for (int index = 14; index < context.input_count(); ++index) {
    if (context.has_input(index)) fail<Unsupported>("input {} is not supported", index);
  }
  // The CUDA kernel, which has only 16-bit activations, reads a permuted layout that the file need not declare.
  const int64_t layout = read_int_attribute(context, "weights_prepacked", -1);
  if (layout > 0 || (layout < 0 && context.input(0).type() != DType::f32)) {
    fail<Unsupported>(
        "weights that may be in a CUDA kernel's layout are not supported; if they are row-major, set "
        "weights_prepacked=0 or use float32 activations");
  }
  const auto read_projection = [&](int index) {
    return ExpertProjection{decode_weight(context.input(index), read_expert_weights(context, index)),
                            context.optional_input(index + 2)};
  };
  context.ignore_attribute("fc3_expert_weight_bits", "it applies only if the third projection is present");
  mix_experts(context, read_projection(2), read_projection(5),
              context.has_input(8) ? read_projection(8) : ExpertProjection());
}

constexpr OperatorDefinition kExpertOperators[] = {
    {1, {"MoE", run_experts, kContraction | kHasSpecVariants}, kMicrosoft},
    {1,
     {"QMoE",
      run_quantised_experts,
      kContraction | kHasSpecVariants | kPackedWeight,
      {},
      1 << 2 | 1 << 5 | 1 << 8,
      read_expert_weights},
     kMicrosoft},
};

}  // namespace

std::span<const OperatorDefinition> get_expert_operators() { return kExpertOperators; }

}  // namespace tensorblame::onnx
