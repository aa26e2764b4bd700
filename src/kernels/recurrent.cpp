#include "kernels/recurrent.h"

#include "kernels/convert.h"
#include "kernels/elementwise.h"
#include "kernels/tensor_manipulation.h"
#include "support/fail.h"

namespace tensorblame {
namespace {

int64_t get_gate_count(CellType cell) {
  if (cell == CellType::rnn) return 1;
  return cell == CellType::gru ? 3 : 4;
}

Tensor slice_gate(const RecurrentLayer& layer, const Tensor& stacked_gates, int gate_index, int64_t axis = -1) {
  const int64_t hidden_size = layer.state_weights.size(1);
  return stacked_gates ? stacked_gates.slice(axis, layer.gate_indices[gate_index] * hidden_size, hidden_size)
                       : stacked_gates;
}

Tensor project_operand(const RecurrentLayer& layer, const Tensor& operand, const Tensor& weights, const Tensor& bias) {
  return matmul(layer.operand_transform ? layer.operand_transform(operand) : operand, weights.swap_axes(0, 1),
                layer.accumulator, bias);
}

Tensor project_hidden_state(const RecurrentLayer& layer, const Tensor& hidden) {
  return project_operand(layer, hidden, layer.state_weights, layer.state_bias);
}

Tensor project_hidden_state(const RecurrentLayer& layer, const Tensor& hidden, int gate_index) {
  return project_operand(layer, hidden, slice_gate(layer, layer.state_weights, gate_index, 0),
                         slice_gate(layer, layer.state_bias, gate_index));
}

Tensor run_gru_step(const RecurrentLayer& layer, const Tensor& input_projection, const Tensor& hidden) {
  const Tensor update =
      layer.gate_activation(slice_gate(layer, input_projection, 0) + project_hidden_state(layer, hidden, 0));
  const Tensor reset =
      layer.gate_activation(slice_gate(layer, input_projection, 1) + project_hidden_state(layer, hidden, 1));
  const Tensor hidden_projection = layer.reset_after_product ? reset * project_hidden_state(layer, hidden, 2)
                                                             : project_hidden_state(layer, reset * hidden, 2);
  return (-update + 1) * layer.candidate_activation(slice_gate(layer, input_projection, 2) + hidden_projection) +
         update * hidden;
}

RecurrentState run_lstm_step(const RecurrentLayer& layer, const Tensor& input_projection, const RecurrentState& state) {
  const Tensor sums = input_projection + project_hidden_state(layer, state.hidden);
  const auto compute_gate = [&](int gate_index, const Tensor& cell) {
    const Tensor sum = slice_gate(layer, sums, gate_index);
    if (!layer.peepholes) return layer.gate_activation(sum);
    return layer.gate_activation(sum + cell * layer.peepholes.slice(0, gate_index * cell.size(1), cell.size(1)));
  };
  const Tensor input = compute_gate(0, state.cell);
  const Tensor forget = layer.couple_forget_gate ? -input + 1 : compute_gate(2, state.cell);
  const Tensor cell =
      layer.state_transform(forget * state.cell + input * layer.candidate_activation(slice_gate(layer, sums, 3)));
  return {layer.state_transform(compute_gate(1, cell) * layer.output_activation(cell)), cell};
}

RecurrentState run_recurrent_step(const RecurrentLayer& layer, const Tensor& input_projection,
                                  const RecurrentState& state) {
  if (layer.cell == CellType::lstm) return run_lstm_step(layer, input_projection, state);
  if (layer.cell == CellType::gru) return {layer.state_transform(run_gru_step(layer, input_projection, state.hidden))};
  return {layer.state_transform(layer.gate_activation(input_projection + project_hidden_state(layer, state.hidden)))};
}

void validate_recurrent_inputs(const RecurrentLayer& layer, const Tensor& x, const Tensor& lengths) {
  require_rank(x, 3, "the input");
  const int64_t hidden_size = layer.state_weights.size(-1);
  const int64_t row_count = get_gate_count(layer.cell) * hidden_size;
  require_shape(layer.state_weights, {row_count, hidden_size}, "each direction's recurrent weight");
  require_shape(layer.input_weights, {row_count, x.size(2)}, "each direction's weight");
  if (layer.input_bias) require_shape(layer.input_bias, {row_count}, "each direction's bias");
  if (layer.state_bias) require_shape(layer.state_bias, {row_count}, "each direction's recurrent bias");
  if (layer.peepholes) require_shape(layer.peepholes, {3 * hidden_size}, "each direction's peephole weight");
  if (!lengths) return;
  require_shape(lengths, {x.size(1)}, "the lengths");
  for (const int64_t length : to_ints(lengths)) {
    if (length < 0 || length > x.size(0)) fail("sequence length {} is out of range [0, {}]", length, x.size(0));
  }
}

}  // namespace

Tensor run_recurrent(const RecurrentLayer& layer, const Tensor& x, const Tensor& lengths, RecurrentState& state) {
  validate_recurrent_inputs(layer, x, lengths);
  layer.state_weights.buffer()->data();  // a compressed weight is expanded once, not in each step
  const int64_t step_count = x.size(0);
  const Tensor zeros = full({x.size(1), layer.state_weights.size(1)}, 0, x.type());
  if (!state.hidden) state.hidden = zeros;
  if (!state.cell && layer.cell == CellType::lstm) state.cell = zeros;
  require_shape(state.hidden, zeros.shape(), "each direction's initial hidden state");
  if (state.cell) require_shape(state.cell, zeros.shape(), "each direction's initial cell state");

  Tensor result = Tensor::allocate(x.type(), {step_count, zeros.size(0), zeros.size(1)});
  if (result.count() == 0) return result;
  const Tensor input_projections = project_operand(layer, x, layer.input_weights, layer.input_bias);
  for (int64_t step_index = 0; step_index < step_count; ++step_index) {
    const int64_t time = layer.reverse ? step_count - 1 - step_index : step_index;
    RecurrentState next = run_recurrent_step(layer, select(input_projections, 0, time), state);
    Tensor step_output = next.hidden;
    if (lengths) {
      const Tensor active = apply(BinaryOp::less, Tensor::scalar(static_cast<double>(time)), unsqueeze(lengths, 1));
      step_output = where(active, next.hidden, zeros);
      next.hidden = where(active, next.hidden, state.hidden);
      if (next.cell) next.cell = where(active, next.cell, state.cell);
    }
    copy_into(result.slice(0, time, 1), step_output);
    state = std::move(next);
  }
  return result;
}

}  // namespace tensorblame
