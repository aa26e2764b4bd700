// Matrix multiplication, attention and recurrent layers.
#include "formats/aten/ops/common.h"
#include "kernels/activation.h"
#include "kernels/attention.h"
#include "kernels/einsum.h"
#include "kernels/indexing.h"
#include "kernels/norms.h"
#include "kernels/recurrent.h"

namespace tensorblame::aten {
namespace {

Tensor compute_matmul(Args& args, const Tensor& lhs, const Tensor& rhs, const Tensor& bias = {}) {
  return matmul(lhs, rhs, args.context().select_accumulator(lhs.type()), bias);
}

Results run_matmul(Args& args) { return compute_matmul(args, args.get_tensor(0), args.get_tensor(1)); }

Results run_linear(Args& args) {
  const Tensor weight = args.get_tensor("weight");
  return compute_matmul(args, args.get_first_tensor(), weight.rank() < 2 ? weight : weight.swap_axes(0, 1),
                        args.get_optional_tensor("bias"));
}

// If `beta` is zero the addend is not read, so its NaNs do not propagate.
Results run_addmm(Args& args) {
  const double alpha = args.get_float("alpha");
  const double beta = args.get_float("beta");
  const Tensor input = args.get_optional_tensor("self");
  const Tensor addend = beta == 0 || !input ? Tensor() : beta == 1 ? input : input * beta;
  if (alpha == 1) return compute_matmul(args, args.get_tensor(1), args.get_tensor(2), addend);
  const Tensor scaled_product = compute_matmul(args, args.get_tensor(1), args.get_tensor(2)) * alpha;
  return addend ? scaled_product + addend : scaled_product;
}

// Each group of rows, which ends at its entry of "offs", is multiplied by its own matrix. PyTorch leaves the rows after
// the last offset undefined.
Results run_grouped_mm(Args& args) {
  const Tensor rows = args.get_tensor(0);
  const Tensor matrices = args.get_tensor(1);
  if (rows.rank() != 2 || matrices.rank() != 3)
    fail<Unsupported>("only operands of rank 2 and 3 are supported, got ranks {} and {}", rows.rank(), matrices.rank());
  std::vector<Tensor> parts;
  int64_t start = 0;
  for (const int64_t end : to_ints(args.get_tensor("offs"))) {
    parts.push_back(compute_matmul(args, slice(rows, 0, std::exchange(start, end), end, 1),
                                   select(matrices, 0, std::ssize(parts))));
  }
  return crop_or_pad(concatenate(parts, 0), 0, rows.size(0));
}

// Solves A X = B, or X A = B if `left` is false, by substitution. Only one triangle of A is read.
Results run_solve_triangular(Args& args) {
  const bool is_left = args.get_bool("left");
  const bool is_upper = args.get_bool("upper") == is_left;
  const bool has_unit_diagonal = args.get_bool("unitriangular");
  const auto orient = [&](const Tensor& x) { return is_left ? x : x.swap_axes(-1, -2); };
  const auto order_rows = [&](const Tensor& x) { return is_upper ? flip(x, -2) : x; };
  require_min_rank(args.get_first_tensor(), 2, "A");
  require_min_rank(args.get_tensor("B"), 2, "B");
  // Reversing its rows and columns makes an upper triangle a lower one.
  Tensor matrix = order_rows(orient(args.get_first_tensor()));
  if (is_upper) matrix = flip(matrix, -1);
  const Tensor right_side = order_rows(orient(args.get_tensor("B")));
  const int64_t size = right_side.size(-2);
  if (matrix.size(-1) != size || matrix.size(-2) != size)
    fail("A must be {0}x{0} to match B, got the shape {1}", size, to_string(matrix.shape()));
  Shape shape = broadcast_shapes({matrix.shape().begin(), matrix.shape().end() - 2},
                                 {right_side.shape().begin(), right_side.shape().end() - 2});
  shape.insert(shape.end(), {size, right_side.size(-1)});
  const Tensor solution = copy_tensor(right_side.broadcast_to(shape));
  for (int64_t index = 0; index < size; ++index) {
    const Tensor coefficients = matrix.slice(-2, index, 1);
    Tensor row = solution.slice(-2, index, 1);
    if (index > 0) row = row - compute_matmul(args, coefficients.slice(-1, 0, index), solution.slice(-2, 0, index));
    if (!has_unit_diagonal) row = row / coefficients.slice(-1, index, 1);
    if (index > 0 || !has_unit_diagonal) copy_into(solution.slice(-2, index, 1), row);
  }
  return orient(order_rows(solution));
}

Results run_outer(Args& args) {
  const DType type = args.get_promoted_type({"self", "vec2"});
  return unsqueeze(args.get_tensor_as("self", type), 1) * args.get_tensor_as("vec2", type);
}

Results run_einsum(Args& args) {
  args.ignore_argument("path", "only selects the contraction order");
  const std::vector<Tensor> operands = get_tensor_list(args, "tensors");
  return einsum(args.get_string("equation"), operands, args.context().select_accumulator(operands.front().type()));
}

// The operands of attention, reshaped to [batch, heads, sequence length, head size].
struct AttentionOperands {
  // If `is_causal_from_end`, a causal mask aligns the last query with the last key, not the first with the first.
  explicit AttentionOperands(Args& args, bool is_causal_from_end = false)
      : query(args.get_tensor("query")), key(args.get_tensor("key")), value(args.get_tensor("value")) {
    args.ignore_argument("dropout_p", "make_node rejects nodes with active dropout");
    for (const Tensor* operand : {&query, &key, &value}) {
      require_min_rank(*operand, 2, "an operand of attention");
      Shape operand_shape(operand->shape().begin(), operand->shape().end() - 2);
      // With grouped-query attention, `key` and `value` may have fewer heads than `query`.
      if (!operand_shape.empty() && operand != &query &&
          (!args.has_parameter("enable_gqa") || args.get_bool("enable_gqa")))
        operand_shape.back() = 1;
      leading_shape = broadcast_shapes(leading_shape, operand_shape);
    }
    query = merge_batch_axes(query, leading_shape.empty() ? 1 : leading_shape.back());
    key = merge_batch_axes(key);
    value = merge_batch_axes(value);
    config.zeroes_masked_rows = true;
    config.accumulator = args.context().select_accumulator(query.type());
    config.scale = args.get_float("scale", 1 / std::sqrt(static_cast<double>(query.size(3))));
    if (Tensor mask = args.get_optional_tensor(args.has_parameter("attn_bias") ? "attn_bias" : "attn_mask")) {
      if (leading_shape.size() > 2) mask = merge_batch_axes(mask.rank() < 2 ? reshape(mask, {1, mask.count()}) : mask);
      mask.type() == DType::boolean ? config.add_mask(mask, -HUGE_VAL) : config.add_bias(mask);
    }
    if (args.get_bool("is_causal")) {
      const Tensor offset = Tensor::from_ints(Shape{is_causal_from_end ? key.size(2) - query.size(2) : 0}, {});
      config.add_mask(make_attention_window_mask(query.size(2), key.size(2), offset, -1, 0), -HUGE_VAL);
    }
  }

  Tensor merge_batch_axes(const Tensor& x, int64_t head_count = 0) const {
    if (head_count == 0) head_count = x.rank() > 2 ? x.size(-3) : 1;
    Shape shape(leading_shape.begin(), leading_shape.end() - (leading_shape.empty() ? 0 : 1));
    const int64_t batch_size = get_element_count(shape);
    shape.insert(shape.end(), {head_count, x.size(-2), x.size(-1)});
    return reshape(x.broadcast_to(shape), {batch_size, head_count, x.size(-2), x.size(-1)});
  }

  Tensor query;
  Tensor key;
  Tensor value;
  Shape leading_shape;  // the result axes before the sequence axis
  AttentionOptions config;
};

Tensor run_attention_kernel(Args& args, Tensor* scores, bool is_causal_from_end = false) {
  AttentionOperands operands(args, is_causal_from_end);
  operands.config.output_stage = AttentionOptions::Stage::biased;
  operands.config.max_abs_logit = track_max_logit(args.context());
  Shape shape = operands.leading_shape;
  shape.insert(shape.end(), {operands.query.size(2), operands.value.size(3)});
  return reshape(compute_attention(operands.query, operands.key, operands.value, operands.config, scores), shape);
}

Results run_attention(Args& args) { return run_attention_kernel(args, nullptr); }

// Returns only the first result. The layout of the others, which only the backward pass reads, depends on the device.
template <bool is_causal_from_end>
Results run_device_attention(Args& args) {
  for (const Args::Name name : {"compute_log_sumexp", "return_debug_mask"})
    args.ignore_argument(name, "only affects the results after the first");
  return run_attention_kernel(args, nullptr, is_causal_from_end);
}

Results run_flash_attention(Args& args) {
  Tensor scores;
  const Tensor result = run_attention_kernel(args, &scores);
  if (!args.is_output_used(1)) return result;
  const Tensor logsumexp = select(log_sum_exp(scores, Shape{-1}), -1, 0);
  return {result, cast(mask_to_zero(equal(logsumexp, -HUGE_VAL), logsumexp),
                       result.type() == DType::f64 ? DType::f64 : DType::f32)};
}

Results run_flash_attention_backward(Args& args) {
  const AttentionOperands operands(args);
  const Tensor& query = operands.query;
  const int64_t group_size = divide_evenly(query.size(1), operands.key.size(1));
  const Tensor kv_head_indices = iota(query.size(1)) / static_cast<double>(group_size);
  const auto repeat_kv_heads = [&](const Tensor& x) { return group_size == 1 ? x : gather(x, kv_head_indices, 1); };
  const auto sum_over_group = [&](const Tensor& x) {
    return select(sum(reshape(x, {x.size(0), operands.key.size(1), group_size, x.size(2), x.size(3)}), {2}), 2, 0);
  };
  const double scale = operands.config.scale.value_or(1);
  const Tensor gradient = args.get_first_tensor();
  require_rank(gradient, 4, "the gradient");
  if (args.get_tensor("logsumexp").rank() != 3) {
    fail<Unsupported>(
        "logsumexp contains the attention weights, which PyTorch's decomposition of the forward pass stores there; "
        "export under sdpa_kernel(SDPBackend.MATH)");
  }
  const Tensor key = repeat_kv_heads(operands.key);
  const Tensor scores = compute_matmul(args, query * scale, key.swap_axes(2, 3), operands.config.bias);
  const Tensor weights = apply(UnaryOp::exp, scores - unsqueeze(args.get_tensor("logsumexp"), -1));
  const Tensor weight_gradient = compute_matmul(args, gradient, repeat_kv_heads(operands.value).swap_axes(2, 3));
  const Tensor score_gradient = weights * (weight_gradient - sum(gradient * args.get_tensor("out"), {-1})) * scale;
  return {compute_matmul(args, score_gradient, key),
          sum_over_group(compute_matmul(args, score_gradient.swap_axes(2, 3), query)),
          sum_over_group(compute_matmul(args, weights.swap_axes(2, 3), gradient))};
}

Tensor tanh(const Tensor& x) { return apply(UnaryOp::tanh, x); }

Results run_recurrent_layers(Args& args, RecurrentLayer layer) {
  args.ignore_argument("dropout", "make_node rejects nodes with active dropout");
  args.ignore_argument("train", "make_node rejects nodes with active dropout");
  const std::vector<Tensor> initial_states = get_tensor_list(args, "hx");
  const std::vector<Tensor> weights = get_tensor_list(args, "params");
  const int64_t direction_count = args.get_bool("bidirectional") ? 2 : 1;
  const int64_t weights_per_layer = args.get_bool("has_biases") ? 4 : 2;
  const int64_t layer_count = args.get_ints("num_layers", 1, 1, 1).front();
  const bool has_cell = layer.cell == CellType::lstm;
  if (std::ssize(weights) != layer_count * direction_count * weights_per_layer)
    fail<Unsupported>("a hidden state projection (proj_size > 0) is not supported");
  Tensor x = args.get_bool("batch_first") ? args.get_first_tensor().swap_axes(0, 1) : args.get_first_tensor();
  layer.accumulator = args.context().select_accumulator(x.type());
  layer.state_transform = [&](const Tensor& state) { return args.context().round_intermediate(state); };

  std::vector<Tensor> outputs;
  std::vector<Tensor> hidden_states;
  std::vector<Tensor> cell_states;
  for (int64_t index = 0; index < layer_count * direction_count; ++index) {
    const auto get_weight = [&](int64_t weight_index) {
      return weight_index < weights_per_layer ? weights[index * weights_per_layer + weight_index] : Tensor();
    };
    layer.input_weights = get_weight(0);
    layer.state_weights = get_weight(1);
    layer.input_bias = get_weight(2);
    layer.state_bias = get_weight(3);
    layer.reverse = index % direction_count == 1;
    RecurrentState state{select(initial_states.front(), 0, index),
                         has_cell ? select(initial_states.back(), 0, index) : Tensor()};
    outputs.push_back(run_recurrent(layer, x, {}, state));
    hidden_states.push_back(state.hidden);
    cell_states.push_back(state.cell);
    if (std::ssize(outputs) == direction_count) x = concatenate(std::exchange(outputs, {}), 2);
  }
  Results results{args.get_bool("batch_first") ? x.swap_axes(0, 1) : x, stack(hidden_states, 0)};
  if (has_cell) results.tensors.push_back(stack(cell_states, 0));
  return results;
}

template <Tensor (*function)(const Tensor&)>
Results run_rnn(Args& args) {
  return run_recurrent_layers(args, {.cell = CellType::rnn, .gate_activation = function});
}

Results run_gru(Args& args) {
  return run_recurrent_layers(args, {.cell = CellType::gru,
                                     .gate_indices = {1, 0, 2, 3},
                                     .gate_activation = sigmoid,
                                     .candidate_activation = tanh,
                                     .reset_after_product = true});
}

Results run_lstm(Args& args) {
  return run_recurrent_layers(args, {.cell = CellType::lstm,
                                     .gate_indices = {0, 3, 1, 2},
                                     .gate_activation = sigmoid,
                                     .candidate_activation = tanh,
                                     .output_activation = tanh});
}

constexpr OperatorDefinition kMatmulOperators[] = {
    {"matmul linalg_matmul mm bmm mv dot", run_matmul, kContraction},
    {"linear", run_linear, kContraction},
    {"addmm baddbmm addmv", run_addmm, kContraction},
    {"_grouped_mm transformers.grouped_mm_fallback", run_grouped_mm, kContraction},
    {"linalg_solve_triangular", run_solve_triangular, kContraction},
    {"outer ger", run_outer},
    {"einsum", run_einsum, kContraction},
    {"scaled_dot_product_attention", run_attention, kContraction},
    {"_scaled_dot_product_flash_attention", run_device_attention<true>, kContraction},
    {"_scaled_dot_product_efficient_attention _scaled_dot_product_cudnn_attention "
     "_scaled_dot_product_fused_attention_overrideable",
     run_device_attention<false>, kContraction},
    {"_scaled_dot_product_flash_attention_for_cpu", run_flash_attention, kContraction},
    {"_scaled_dot_product_flash_attention_for_cpu_backward", run_flash_attention_backward, kContraction},
    {"rnn_tanh", run_rnn<tanh>, kContraction},
    {"rnn_relu", run_rnn<relu>, kContraction},
    {"gru", run_gru, kContraction},
    {"lstm", run_lstm, kContraction},
};

}  // namespace

std::span<const OperatorDefinition> get_matmul_operators() { return kMatmulOperators; }

}  // namespace tensorblame::aten
