#include <cmath>
#include <vector>

#include "formats/ggml/ops/common.h"
#include "kernels/reduce.h"

// The operators of state space models and of linear attention.
namespace tensorblame::ggml {
namespace {

Tensor sum_rows(const Tensor& x) { return reduce(Reduction::sum, x, Shape{-1}); }

// Returns the elements of `outputs`, one for each token, followed by those of `state`.
Tensor pack_outputs_and_state(std::vector<Tensor> outputs, const Tensor& state) {
  const Tensor sequence = stack(std::move(outputs), 1);
  return concatenate({reshape(sequence, {sequence.count()}), reshape(state, {state.count()})}, 0);
}

// Input 0 is [sequences, channels, taps - 1 + tokens], and input 1 is [channels, taps].
void run_ssm_conv(OperatorContext& context) {
  const Tensor x = get_4d_input(context, 0);
  const Tensor weight = get_4d_input(context, 1);
  const int64_t token_count = x.size(3) - weight.size(3) + 1;
  if (token_count < 1) fail("the input has {} steps, but the weight has {} taps", x.size(3), weight.size(3));
  Tensor sums = Tensor::scalar(0, x.type());
  for (int64_t tap = 0; tap < weight.size(3); ++tap)
    sums = sums + x.slice(3, tap, token_count) * weight.slice(3, tap, 1);
  set_result(context, sums.swap_axes(2, 3));
}

// The inputs are the states [slots, heads, channels, size], x [sequences, tokens, heads, channels], the time steps
// [sequences, tokens, heads], A [heads, size or 1], B and C [sequences, tokens, groups, size], and each sequence's
// slot.
void run_ssm_scan(OperatorContext& context) {
  context.ignore_attribute("snapshot_count", "the lowering accepts only one snapshot");
  Tensor state = gather(get_4d_input(context, 0), reshape(context.input(6), {context.input(6).count()}), 0);
  const Tensor x = get_4d_input(context, 1);
  const int64_t head_count = x.size(2);
  const Tensor time_steps =
      reshape(apply(UnaryOp::softplus, context.input(2)), {x.size(0), x.size(1), head_count, 1, 1});
  const Tensor decay_rates = reshape(context.input(3), {head_count, 1, context.input(3).size(-1)});
  const auto read_per_head = [&](int input_index) {
    const Tensor groups = get_4d_input(context, input_index);
    const Tensor group_indices = iota(head_count) / make_int_vector(Shape{divide_evenly(head_count, groups.size(2))});
    return unsqueeze(gather(groups, group_indices, 2), 3);
  };
  const Tensor input_projection = read_per_head(4);
  const Tensor output_projection = read_per_head(5);
  std::vector<Tensor> outputs;
  for (int64_t token = 0; token < x.size(1); ++token) {
    const Tensor time_step = select(time_steps, 1, token);
    state = state * apply(UnaryOp::exp, time_step * decay_rates) +
            select(input_projection, 1, token) * (unsqueeze(select(x, 1, token), 3) * time_step);
    outputs.push_back(sum_rows(state * select(output_projection, 1, token)));
  }
  context.set_output(pack_outputs_and_state(std::move(outputs), state));
}

// The inputs are the query, key, value, logarithmic decay and write strength, each [sequences, tokens, heads, size or
// 1], and the state. The state of a head is [value features, key features].
void run_gated_delta_net(OperatorContext& context) {
  context.ignore_attribute("snapshot_count", "the lowering accepts only one snapshot");
  const Tensor values = get_4d_input(context, 2);
  const int64_t size = values.size(3);
  const auto read_rows = [&](int input_index) {
    return unsqueeze(tile_to_shape(get_4d_input(context, input_index), values.shape()), 3);
  };
  const Tensor queries = read_rows(0) / std::sqrt(static_cast<double>(size));
  const Tensor keys = read_rows(1);
  const Tensor decays = apply(UnaryOp::exp, read_rows(3));
  const Tensor strengths = read_rows(4);
  Tensor state = reshape(context.input(5), {values.size(0), values.size(2), size, size});
  std::vector<Tensor> outputs;
  for (int64_t token = 0; token < values.size(1); ++token) {
    const Tensor key = select(keys, 1, token);
    state = state * select(decays, 1, token);
    const Tensor residual = unsqueeze(select(values, 1, token), 3) - sum_rows(state * key);
    state = state + residual * select(strengths, 1, token) * key;
    outputs.push_back(sum_rows(state * select(queries, 1, token)));
  }
  const Tensor elements = pack_outputs_and_state(std::move(outputs), state);
  const int64_t row_length = values.size(2) * size;
  set_result(context, reshape(elements, {divide_evenly(elements.count(), row_length), row_length}));
}

// Solves A * X = B for a lower triangular A, by forward substitution.
void run_solve_tri(OperatorContext& context) {
  const Tensor matrix = get_4d_input(context, 0);
  const Tensor solution = copy_tensor(get_4d_input(context, 1));
  for (int64_t row = 0; row < solution.size(2); ++row) {
    const Tensor coefficients = matrix.slice(2, row, 1);
    Tensor remainder = solution.slice(2, row, 1);
    if (row > 0)
      remainder = remainder - matmul(coefficients.slice(3, 0, row), solution.slice(2, 0, row), Accumulator::f64);
    copy_into(solution.slice(2, row, 1), remainder / coefficients.slice(3, row, 1));
  }
  set_result(context, solution);
}

// Builds from before state snapshots leave the first word zero.
constexpr OperatorDefinition kRecurrentOperators[] = {
    {{"SSM_CONV", run_ssm_conv, kContraction}, 2},
    {{"SSM_SCAN", run_ssm_scan, kContraction}, 7, "snapshot_count:0=1|1=1"},
    {{"GATED_DELTA_NET", run_gated_delta_net, kContraction}, 6, "snapshot_count:0=1|1=1"},
    {{"SOLVE_TRI", run_solve_tri, kContraction}, 2},
};

}  // namespace

std::span<const OperatorDefinition> get_recurrent_operators() { return kRecurrentOperators; }

}  // namespace tensorblame::ggml
