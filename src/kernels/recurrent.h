#pragma once

#include <array>
#include <functional>

#include "kernels/matmul.h"
#include "tensor/tensor.h"

namespace tensorblame {

using TensorFunction = std::function<Tensor(const Tensor&)>;

enum class CellType : uint8_t { rnn, gru, lstm };

// One direction of one recurrent layer.
struct RecurrentLayer {
  CellType cell = CellType::rnn;
  Tensor input_weights;  // [gates * hidden, features]
  Tensor state_weights;  // [gates * hidden, hidden]
  Tensor input_bias;     // [gates * hidden]; each bias may be empty
  Tensor state_bias;
  Tensor peepholes;  // [3 * hidden], for the input, output and forget gates; may be empty
  // Index of each gate in the weights. LSTM: input, output, forget, candidate. GRU: update, reset, candidate.
  std::array<int, 4> gate_indices = {0, 1, 2, 3};
  TensorFunction gate_activation;  // the only activation of an RNN cell
  TensorFunction candidate_activation;
  TensorFunction output_activation;  // applied to the LSTM cell state
  TensorFunction state_transform;    // applied to the state between steps, for example rounding
  TensorFunction operand_transform;  // if set, applied to the operands that the weights multiply
  bool reverse = false;
  bool reset_after_product = false;  // GRU
  bool couple_forget_gate = false;   // LSTM: forget gate = 1 - input gate
  Accumulator accumulator = Accumulator::f64;
};

// Each tensor has shape [batch, hidden]. An empty tensor represents zeros; only an LSTM has `cell`.
struct RecurrentState {
  Tensor hidden;
  Tensor cell;
};

// Maps [steps, batch, features] to [steps, batch, hidden] and stores the final state in `state`. Steps beyond a
// sequence's length output zeros and leave its state unchanged. `lengths` may be empty.
Tensor run_recurrent(const RecurrentLayer& layer, const Tensor& x, const Tensor& lengths, RecurrentState& state);

}  // namespace tensorblame
