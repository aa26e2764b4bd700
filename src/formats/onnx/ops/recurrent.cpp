#include "kernels/recurrent.h"
#include "formats/onnx/ops/common.h"
#include "formats/onnx/ops/packed_weights.h"
#include "formats/onnx/ops/tables.h"
#include "kernels/convert.h"
#include "kernels/dequantise.h"
#include "kernels/elementwise.h"
#include "kernels/tensor_manipulation.h"

namespace tensorblame::onnx {
namespace {

// Returns the activations of all directions, concatenated. Each activation consumes the next alpha and beta if it has
// those parameters.
std::vector<TensorFunction> read_activations(OperatorContext& context, const std::vector<std::string>& default_names,
                                             int64_t direction_count) {
  std::vector<std::string> names = default_names;
  if (direction_count == 2) names.insert(names.end(), default_names.begin(), default_names.end());
  const size_t required_count = names.size();
  names = context.get_attribute("activations", names);
  if (names.size() < required_count) fail("needs {} activations, but has {}", required_count, names.size());
  const auto alphas = context.get_attribute<std::vector<double>>("activation_alpha", {});
  const auto betas = context.get_attribute<std::vector<double>>("activation_beta", {});
  auto next_alpha = alphas.begin();
  auto next_beta = betas.begin();
  std::vector<TensorFunction> functions;
  for (const std::string& name : names) {
    const NamedActivation& activation = get_activation(name);
    const double alpha =
        activation.parameter_count > 0 && next_alpha != alphas.end() ? *next_alpha++ : activation.alpha;
    const double beta = activation.parameter_count > 1 && next_beta != betas.end() ? *next_beta++ : activation.beta;
    functions.emplace_back([=, function = activation.function](const Tensor& x) { return function(x, alpha, beta); });
  }
  return functions;
}

TensorFunction wrap_with_clip(TensorFunction function, std::optional<double> limit) {
  if (!limit) return function;
  return
      [function = std::move(function), bound = *limit](const Tensor& x) { return function(clamp(x, -bound, bound)); };
}

// Returns the slice of `values`, which is input `input_index`, for `direction`. It is empty if `values` is.
Tensor get_direction_slice(const Tensor& values, int input_index, int64_t axis, int64_t direction,
                           int64_t direction_count) {
  if (!values) return {};
  if (values.size(axis) != direction_count) {
    fail("axis {} of input {} must have the size {}, but the shape is {}", axis, input_index, direction_count,
         to_string(values.shape()));
  }
  return select(values, axis, direction);
}

// Returns W or R, as selected by `input_index`, with the shape [directions, gates * hidden, features].
using WeightReader = Tensor (*)(OperatorContext&, int input_index);

Tensor read_float_weight(OperatorContext& context, int input_index) { return context.input(input_index); }

void run_recurrent_directions(OperatorContext& context, RecurrentLayer layer,
                              const std::vector<std::string>& default_activations,
                              WeightReader read_weight = read_float_weight) {
  const std::vector<bool> is_reversed = read_direction_attribute(context);
  const int64_t direction_count = std::ssize(is_reversed);
  const std::vector<TensorFunction> activations = read_activations(context, default_activations, direction_count);
  const std::optional<double> clip = context.find_attribute<double>("clip");
  const Tensor input_weights = read_weight(context, 1);
  const Tensor state_weights = read_weight(context, 2);
  const int64_t hidden_size = state_weights.size(-1);
  if (read_int_attribute(context, "hidden_size", hidden_size) != hidden_size)
    fail("hidden_size must equal the last dimension of R, {}", hidden_size);
  const bool batch_first = context.get_bool_attribute("layout");
  const int64_t state_axis = batch_first ? 1 : 0;
  const Tensor x = get_float_input(context, 0).swap_axes(0, state_axis);
  layer.accumulator = context.select_accumulator(x.type());
  layer.state_transform = [&](const Tensor& state) { return context.round_intermediate(state); };

  std::vector<Tensor> outputs;
  std::vector<Tensor> hidden_states;
  std::vector<Tensor> cell_states;
  for (int64_t direction = 0; direction < direction_count; ++direction) {
    const auto get_slice = [&](int input_index, int64_t axis = 0) {
      return get_direction_slice(context.optional_input(input_index), input_index, axis, direction, direction_count);
    };
    layer.input_weights = get_direction_slice(input_weights, 1, 0, direction, direction_count);
    layer.state_weights = get_direction_slice(state_weights, 2, 0, direction, direction_count);
    if (const Tensor biases = get_slice(3)) {
      const int64_t bias_size = divide_evenly(biases.size(0), 2);
      layer.input_bias = biases.slice(0, 0, bias_size);
      layer.state_bias = biases.slice(0, bias_size, bias_size);
    }
    layer.peepholes = get_slice(7);
    layer.reverse = is_reversed[direction];
    const auto direction_activations =
        std::span(activations).subspan(direction * default_activations.size(), default_activations.size());
    layer.gate_activation = wrap_with_clip(direction_activations[0], clip);
    if (direction_activations.size() > 1) layer.candidate_activation = wrap_with_clip(direction_activations[1], clip);
    if (direction_activations.size() > 2) layer.output_activation = direction_activations[2];
    RecurrentState state{get_slice(5, state_axis), layer.cell == CellType::lstm ? get_slice(6, state_axis) : Tensor()};
    outputs.push_back(run_recurrent(layer, x, context.optional_input(4), state));
    hidden_states.push_back(state.hidden);
    cell_states.push_back(state.cell);
  }
  context.set_output(0, batch_first ? stack(outputs, 2).swap_axes(0, 1) : stack(outputs, 1));
  context.set_output(1, stack(hidden_states, state_axis));
  if (layer.cell == CellType::lstm) context.set_output(2, stack(cell_states, state_axis));
}

void rnn(OperatorContext& context) { run_recurrent_directions(context, {.cell = CellType::rnn}, {"Tanh"}); }

void gru(OperatorContext& context) {
  run_recurrent_directions(
      context, {.cell = CellType::gru, .reset_after_product = context.get_bool_attribute("linear_before_reset")},
      {"Sigmoid", "Tanh"});
}

void run_lstm_directions(OperatorContext& context, WeightReader read_weight, TensorFunction operand_transform) {
  run_recurrent_directions(context,
                           {.cell = CellType::lstm,
                            .operand_transform = std::move(operand_transform),
                            .couple_forget_gate = context.get_bool_attribute("input_forget")},
                           {"Sigmoid", "Tanh", "Tanh"}, read_weight);
}

void lstm(OperatorContext& context) { run_lstm_directions(context, read_float_weight, {}); }

// The levels have the shape [directions, features, 4 * hidden], with a scale for each direction or for each column.
PackedWeight read_quantised_lstm_weight(OperatorContext& context, int input_index) {
  const Tensor& levels = context.input(input_index);
  require_rank(levels, 3, "a quantised weight");
  const auto read_parameter = [&](int index) {
    const Tensor& values = context.input(index);
    return reshape(values, {levels.size(0), 1, divide_evenly(values.count(), levels.size(0))});
  };
  const Tensor scale = read_parameter(6 + 2 * input_index);
  const Tensor zero_point = read_parameter(7 + 2 * input_index);
  const auto decode = [=](std::optional<double> level) {
    return dequantise(level ? Tensor::scalar(*level).broadcast_to(levels.shape()) : levels, scale, zero_point);
  };
  return {decode, get_dtype_info(levels.type()).lowest, get_dtype_info(levels.type()).highest};
}

Tensor decode_lstm_weight(OperatorContext& context, int input_index) {
  return decode_weight(context.input(input_index), read_quantised_lstm_weight(context, input_index)).swap_axes(1, 2);
}

// Quantises the whole input sequence with one scale, and the hidden state of each step with its own.
void dynamically_quantised_lstm(OperatorContext& context) {
  run_lstm_directions(context, decode_lstm_weight,
                      [&](const Tensor& x) { return fake_quantise_dynamically(context, x); });
}

constexpr OperatorDefinition kRecurrentOperators[] = {
    {7, {"RNN", rnn, kContraction}},
    {7, {"GRU", gru, kContraction}},
    {7, {"LSTM", lstm, kContraction}},
    {1,
     {"DynamicQuantizeLSTM",
      dynamically_quantised_lstm,
      kContraction | kQuantises | kRequantises | kPackedWeight,
      {},
      1 << 1 | 1 << 2,
      read_quantised_lstm_weight},
     kMicrosoft},
};

}  // namespace

std::span<const OperatorDefinition> get_recurrent_operators() { return kRecurrentOperators; }

}  // namespace tensorblame::onnx
