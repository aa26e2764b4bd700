#include <algorithm>
#include <cmath>

#include "formats/coreml/ops/common.h"
#include "formats/coreml/ops/tables.h"
#include "kernels/activation.h"
#include "kernels/attention.h"
#include "kernels/convert.h"
#include "kernels/einsum.h"
#include "kernels/elementwise.h"
#include "kernels/indexing.h"
#include "kernels/memory_order.h"
#include "kernels/norms.h"
#include "kernels/recurrent.h"
#include "kernels/reduce.h"
#include "kernels/tensor_manipulation.h"

namespace tensorblame::coreml {
namespace {

void linear(OperatorContext& context) {
  const Tensor& x = context.input(0);
  require_rank(context.input(1), 2, "the weight");
  context.set_output(
      matmul(x, context.input(1).swap_axes(0, 1), context.select_accumulator(x.type()), context.optional_input(2)));
}

void run_matmul(OperatorContext& context) {
  const auto get_operand = [&](int index, std::string_view transpose_flag) {
    const Tensor& x = context.input(index);
    return context.get_bool_attribute(transpose_flag) && x.rank() > 1 ? x.swap_axes(-1, -2) : x;
  };
  const Tensor x = get_operand(0, "transpose_x");
  const Tensor product = matmul(x, get_operand(1, "transpose_y"), context.select_accumulator(x.type()));
  context.set_output(cast(product, static_cast<DType>(context.get_attribute<int64_t>("result_type"))));
}

// Attention in the Neural Engine's layout applies softmax along the channel axis. Swapping the operands makes that
// axis contiguous, so that large score tensors are never transposed.
void run_einsum(OperatorContext& context) {
  auto equation = context.get_attribute<std::string>("equation");
  std::vector<Tensor> operands = get_all_inputs(context);
  const size_t comma = equation.find(',');
  const size_t arrow = equation.find("->");
  const DType type = operands.front().type();
  if (operands.size() == 2 && comma < arrow && arrow != std::string::npos && operands[0].rank() >= 3 &&
      operands[1].rank() >= 3) {
    const int64_t channels = std::max(operands[0].size(-3), operands[1].size(-3));
    if (operands[1].size(-1) >= kLargeTransposeElementCount / std::max<int64_t>(channels, 1)) {
      equation = fmt::format("{},{}{}", equation.substr(comma + 1, arrow - comma - 1), equation.substr(0, comma),
                             equation.substr(arrow));
      std::swap(operands[0], operands[1]);
    }
  }
  context.set_output(einsum(equation, operands, context.select_accumulator(type)).with_type(type));
}

// Merges all axes of `x` before the last three into one.
Tensor flatten_batch_axes(const Tensor& x) {
  require_min_rank(x, 3, "an operand of attention");
  return reshape(x, {count_elements_in_axes(x, 0, x.rank() - 3), x.size(-3), x.size(-2), x.size(-1)});
}

void attention(OperatorContext& context) {
  const Tensor& query = get_float_input(context, 0);
  const Tensor heads = flatten_batch_axes(query);
  // MIL defines a plain softmax, so a fully masked row is NaN. A fused kernel may return zeros instead.
  AttentionOptions options{.zeroes_masked_rows = context.precision().spec_variant > 0,
                           .accumulator = context.select_accumulator(query.type()),
                           .max_abs_logit = track_max_logit(context)};
  Shape shape = query.shape();
  if (Tensor mask = context.optional_input(3)) {
    shape.back() = context.input(1).size(-2);
    if (query.rank() > 4) mask = flatten_batch_axes(mask.broadcast_to(shape));
    if (mask.type() == DType::boolean) {
      options.add_mask(mask, -HUGE_VAL);
    } else {
      options.add_bias(mask);
    }
  }
  shape.back() = context.input(2).size(-1);
  context.set_output(reshape(
      compute_attention(heads, flatten_batch_axes(context.input(1)), flatten_batch_axes(context.input(2)), options),
      shape));
}

Tensor get_channel_parameter(const OperatorContext& context, int input_index, double default_value) {
  const Shape channels{context.input(0).size(1)};
  if (!context.has_input(input_index)) return full(channels, default_value, context.input(0).type());
  require_shape(context.input(input_index), channels, "a parameter of the norm");
  return context.input(input_index);
}

void batch_normalisation(OperatorContext& context) {
  const Moments statistics{context.input(3), context.input(4)};
  context.set_output(batch_norm(get_float_input(context, 0), statistics, get_channel_parameter(context, 1, 1),
                                get_channel_parameter(context, 2, 0), read_epsilon_attribute(context)));
}

void instance_normalisation(OperatorContext& context) {
  const Tensor& x = get_float_input(context, 0);
  context.set_output(group_norm(x, x.size(1), get_channel_parameter(context, 1, 1),
                                get_channel_parameter(context, 2, 0), read_epsilon_attribute(context),
                                track_max_square(context)));
}

void layer_normalisation(OperatorContext& context) {
  const Tensor& x = get_float_input(context, 0);
  Shape axes = get_axes_or_all(context);
  std::ranges::sort(axes);
  // The kernel normalises trailing axes, so move `axes` to the end and restore the order afterwards.
  Shape order = make_axis_range(0, x.rank());
  std::erase_if(order, [&](int64_t axis) { return std::ranges::binary_search(axes, axis); });
  const NormalisationOptions options{.first_axis = std::ssize(order),
                                     .epsilon = read_epsilon_attribute(context),
                                     .scale = context.optional_input(1),
                                     .bias = context.optional_input(2),
                                     .max_square = track_max_square(context)};
  order.insert(order.end(), axes.begin(), axes.end());
  Shape inverse_order(x.rank());
  for (int axis = 0; axis < x.rank(); ++axis) inverse_order[order[axis]] = axis;
  context.set_output(normalise(x.permute(order), options).permute(inverse_order));
}

void l2_normalisation(OperatorContext& context) {
  const Tensor& x = get_float_input(context, 0);
  const Tensor sum_of_squared_values = reduce(Reduction::sum, x * x, Shape{-3, -2, -1});
  context.set_output(x / apply(UnaryOp::sqrt, sum_of_squared_values + read_float_attribute(context, "epsilon", 1e-6F)));
}

void run_odd_size_lrn(OperatorContext& context) {
  if (context.get_attribute<int64_t>("size") % 2 == 0)
    fail<Unsupported>("an even size is not supported: MIL does not say where its window lies");
  run_local_response_norm(context, "k");
}

TensorFunction read_activation_attribute(OperatorContext& context, std::string_view name,
                                         const std::string& default_name) {
  const auto activation_name = context.get_attribute<std::string>(name, default_name);
  if (activation_name == "sigmoid") return [](const Tensor& x) { return apply(UnaryOp::sigmoid, x); };
  if (activation_name == "tanh") return [](const Tensor& x) { return apply(UnaryOp::tanh, x); };
  if (activation_name == "relu") return relu;
  fail<Unsupported>("the activation \"{}\" is not supported", activation_name);
}

// The inputs are x, the initial states, and then the weights of each direction.
void run_recurrent_directions(OperatorContext& context, RecurrentLayer layer) {
  const bool has_cell = layer.cell == CellType::lstm;
  const std::vector<bool> is_reversed = read_direction_attribute(context);
  const Tensor& x = get_float_input(context, 0);
  const int64_t hidden_size = divide_evenly(context.input(1).size(1), std::ssize(is_reversed));
  layer.accumulator = context.select_accumulator(x.type());
  layer.state_transform = [&](const Tensor& state) { return context.round_intermediate(state); };

  std::vector<Tensor> outputs;
  std::vector<Tensor> hidden_states;
  std::vector<Tensor> cell_states;
  for (int direction = 0; direction < std::ssize(is_reversed); ++direction) {
    const int first_weight_index = (has_cell ? 3 : 2) + 4 * direction;
    layer.input_weights = context.input(first_weight_index);
    layer.state_weights = context.input(first_weight_index + 1);
    layer.input_bias = context.optional_input(first_weight_index + 2);
    (has_cell ? layer.peepholes : layer.state_bias) = context.optional_input(first_weight_index + 3);
    if (layer.cell == CellType::gru) std::swap(layer.input_bias, layer.state_bias);
    if (layer.peepholes) {
      const Tensor gate_peepholes = reshape(layer.peepholes, {3, hidden_size});
      layer.peepholes = reshape(gather(gate_peepholes, make_int_vector(Shape{0, 2, 1}), 0), {3 * hidden_size});
    }
    layer.reverse = is_reversed[direction];
    const auto get_initial_state = [&](int input_index) {
      return context.input(input_index).slice(1, direction * hidden_size, hidden_size);
    };
    RecurrentState state{get_initial_state(1), has_cell ? get_initial_state(2) : Tensor()};
    outputs.push_back(run_recurrent(layer, x, {}, state));
    hidden_states.push_back(state.hidden);
    cell_states.push_back(state.cell);
  }
  // A unidirectional reversed layer returns its outputs in processing order.
  if (is_reversed.front()) outputs.front() = flip(outputs.front(), 0);
  const Tensor hidden = concatenate(hidden_states, 1);
  context.set_output(0, context.get_bool_attribute("output_sequence") ? concatenate(outputs, 2) : unsqueeze(hidden, 0));
  context.set_output(1, hidden);
  if (has_cell) context.set_output(2, concatenate(cell_states, 1));
}

void rnn(OperatorContext& context) {
  run_recurrent_directions(
      context, {.cell = CellType::rnn, .gate_activation = read_activation_attribute(context, "activation", "tanh")});
}

void gru(OperatorContext& context) {
  run_recurrent_directions(context,
                           {.cell = CellType::gru,
                            .gate_indices = {2, 0, 1},
                            .gate_activation = read_activation_attribute(context, "recurrent_activation", "sigmoid"),
                            .candidate_activation = read_activation_attribute(context, "activation", "tanh"),
                            .reset_after_product = context.get_bool_attribute("reset_after")});
}

void lstm(OperatorContext& context) {
  run_recurrent_directions(context,
                           {.cell = CellType::lstm,
                            .gate_indices = {0, 2, 1, 3},
                            .gate_activation = read_activation_attribute(context, "recurrent_activation", "sigmoid"),
                            .candidate_activation = read_activation_attribute(context, "cell_activation", "tanh"),
                            .output_activation = read_activation_attribute(context, "activation", "tanh")});
}

constexpr OperatorDefinition kLayerOperators[] = {
    {15, {"linear", linear, kContraction}, "x weight bias"},
    {15, {"matmul", run_matmul, kContraction}, "x y", true},
    {15, {"einsum", run_einsum, kContraction}, "values..."},
    {18, {"scaled_dot_product_attention", attention, kContraction | kHasSpecVariants}, "query key value attn_mask"},
    {15, {"batch_norm", batch_normalisation}, "x gamma beta mean variance"},
    {15, {"instance_norm", instance_normalisation, kReduction}, "x gamma beta"},
    {15, {"layer_norm", layer_normalisation, kReduction}, "x gamma beta"},
    {15, {"l2_norm", l2_normalisation, kReduction}, "x"},
    {15, {"local_response_norm", run_odd_size_lrn}, "x"},
    {15, {"rnn", rnn, kContraction}, "x initial_h weight_ih weight_hh bias"},
    {15, {"gru", gru, kContraction}, "x initial_h weight_ih weight_hh bias input_bias"},
    {15,
     {"lstm", lstm, kContraction},
     "x initial_h initial_c weight_ih weight_hh bias peephole weight_ih_back weight_hh_back bias_back peephole_back"},
};

}  // namespace

std::span<const OperatorDefinition> get_layer_operators() { return kLayerOperators; }

}  // namespace tensorblame::coreml
